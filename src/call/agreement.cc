#include "call/agreement.h"

#include <tuple>

#include "base/text.h"

namespace allfold::detail {
namespace {

constexpr auto kCollectives = std::to_array<Named<Collective>>({
    {"allreduce", Collective::allreduce},
    {"fused allreduce", Collective::fusedAllreduce},
    {"reduceScatter", Collective::reduceScatter},
    {"allgather", Collective::allgather},
    {"reduce", Collective::reduce},
    {"broadcast", Collective::broadcast},
    {"barrier", Collective::barrier},
    {"allocate", Collective::allocate},
});

std::string typeText(const Description& call) {
  return call.kind == Description::custom ? "a custom type" : std::string(allfold::name(call.type));
}

}  // namespace

std::string_view name(Collective collective) noexcept {
  return nameIn(kCollectives, collective);
}

void Agreement::merge(const Agreement& other) {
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
  const Description& a = leastFirst ? least : greatest;
  const Description& b = leastFirst ? greatest : least;
  const auto [rankA, rankB] = std::minmax(leastRank, greatestRank);
  const auto differ = [first = rankA, second = rankB](const char* what, auto x, auto y) {
    return Error(ErrorCode::mismatch,
                 concat("ranks disagree on the ", what, ": rank ", first, " has ", x, ", rank ",
                        second, " has ", y),
                 second);
  };
  if (a.collective != b.collective) {
    return differ("collective", name(a.collective), name(b.collective));
  }
  if (a.kind != b.kind || a.type != b.type) {
    return differ("type", typeText(a), typeText(b));
  }
  if (a.op != b.op) {
    return differ("operation", allfold::name(a.op), allfold::name(b.op));
  }
  if (a.count != b.count) {
    return differ("count", a.count, b.count);
  }
  if (a.root != b.root) {
    return differ("root", a.root, b.root);
  }
  if (a.collective == Collective::fusedAllreduce) {
    return differ("sizes of the fused buffers", "one list", "another");
  }
  return differ("element size", a.layout, b.layout);
}

}  // namespace allfold::detail
