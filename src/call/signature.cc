#include "call/signature.h"

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "reduce/reducer.h"
#include "reduce/registry.h"

namespace allfold::detail {
namespace {

DataType typeOf(const CallSignature& call) {
  return static_cast<DataType>(call.reduction >> 8);
}

std::string operationOf(const CallSignature& call) {
  return call.isCustom() ? describeReducer(call.reduction)
                         : std::string(allfold::name(static_cast<Op>(call.reduction & 0xff)));
}

}  // namespace

void CallSignature::identify(const Reduction& given, size_t size, bool onDevice) {
  const Custom* own = Reducer::customOf(given);
  if (onDevice) {
    kind = own != nullptr ? customOnDevice : builtinOnDevice;
  } else {
    kind = own != nullptr ? custom : builtin;
  }
  elementSize = static_cast<uint16_t>(size);
  reduction = own != nullptr ? own->id : Reducer::codeOf(given);
}

void Agreement::merge(const Agreement& other) {
  unitLimit = std::min(unitLimit, other.unitLimit);
  if (std::tie(other.least, other.leastRank) < std::tie(least, leastRank)) {
    least = other.least;
    leastRank = other.leastRank;
  }
  if (std::tie(greatest, other.greatestRank) < std::tie(other.greatest, greatestRank)) {
    greatest = other.greatest;
    greatestRank = other.greatestRank;
  }
}

Error Agreement::mismatch() const {
  const bool leastFirst = leastRank < greatestRank;
  const CallSignature& a = leastFirst ? least : greatest;
  const CallSignature& b = leastFirst ? greatest : least;
  const auto [rankA, rankB] = std::minmax(leastRank, greatestRank);
  const auto differ = [first = rankA, second = rankB](const char* what, const auto& x,
                                                      const auto& y) {
    return Error(ErrorCode::mismatch,
                 concat("ranks disagree on the ", what, ": rank ", first, " has ", x, ", rank ",
                        second, " has ", y),
                 second);
  };
  if (a.collective != b.collective) {
    return differ("collective", name(a.collective), name(b.collective));
  }
  if (a.waiting != b.waiting) {
    const auto form = [](const CallSignature& call) {
      return call.waiting == Waiting::later ? "a nonblocking one" : "a blocking one";
    };
    return differ("kind of call", form(a), form(b));
  }
  if (a.isOnDevice() != b.isOnDevice()) {
    const auto place = [](const CallSignature& call) { return call.isOnDevice() ? "GPU" : "host"; };
    return differ("kind of memory", place(a), place(b));
  }
  if (!a.isCustom() && a.kind == b.kind && typeOf(a) != typeOf(b)) {
    return differ("type", allfold::name(typeOf(a)), allfold::name(typeOf(b)));
  }
  if (a.kind != b.kind || a.reduction != b.reduction) {
    return differ("operation", operationOf(a), operationOf(b));
  }
  if (a.elementSize != b.elementSize) {
    return differ("element size", a.elementSize, b.elementSize);
  }
  if (a.count != b.count) {
    return differ(a.layout == 0 && b.layout == 0 ? "count" : "total count", a.count, b.count);
  }
  if (a.compression != b.compression) {
    return differ("compression", allfold::name(a.compression), allfold::name(b.compression));
  }
  if (a.root != b.root) {
    return differ("root", a.root, b.root);
  }
  return differ(
      patternOf(a.collective).extra == Extra::bufferList ? "sizes of the fused buffers" : "counts",
      "one list", "another");
}

}  // namespace allfold::detail
