#include <gloo/allreduce.h>
#include <gloo/allreduce_bcube.h>
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/math.h>

#include <array>
#include <bit>
#include <climits>

#include "contenders.h"
#include "world.h"

namespace bench {
namespace {

using Context = std::shared_ptr<gloo::Context>;

size_t operationOf(const Workload& workload) {
  return static_cast<size_t>(workload.reduction.op().value_or(allfold::Op::sum));
}

template <typename T>
Call prepareFunction(const Context& context, bool bcube, const Workload& workload, const void* in,
                     void* out) {
  using Reduce = void (*)(void*, const void*, const void*, size_t);
  const std::array<Reduce, 4> functions{gloo::sum<T>, gloo::product<T>, gloo::max<T>, gloo::min<T>};
  const auto options = std::make_shared<gloo::AllreduceOptions>(context);
  if (in != out) {
    options->setInput(static_cast<T*>(const_cast<void*>(in)), workload.count);
  }
  options->setOutput(static_cast<T*>(out), workload.count);
  options->setReduceFunction(functions.at(operationOf(workload)));
  if (bcube) {
    options->setAlgorithm(gloo::AllreduceOptions::Algorithm::BCUBE);
  }
  return [options] { gloo::allreduce(*options); };
}

template <template <typename> class Algorithm, typename T>
Call prepareClass(const Context& context, const Workload& workload, void* buffer) {
  using Function = gloo::ReductionFunction<T>;
  const std::array functions{Function::sum, Function::product, Function::max, Function::min};
  const std::shared_ptr<gloo::Algorithm> algorithm = std::make_shared<Algorithm<T>>(
      context, std::vector{static_cast<T*>(buffer)}, static_cast<int>(workload.count),
      functions.at(operationOf(workload)));
  return [algorithm] { algorithm->run(); };
}

template <typename T>
Call prepare(const std::string& name, const Context& context, const Workload& workload,
             const void* in, void* out) {
  if (name == "gloo" || name == "gloo-bcube") {
    return prepareFunction<T>(context, name != "gloo", workload, in, out);
  }
  // The classes work in place and count bytes in an int. Each type takes long to compile.
  if constexpr (std::is_same_v<T, float> || std::is_same_v<T, gloo::float16>) {
    if (in != out || workload.bytes() > INT_MAX) {
      return {};
    }
    if (name == "gloo-ring") {
      return prepareClass<gloo::AllreduceRing, T>(context, workload, out);
    }
    if (name == "gloo-ring-chunked") {
      return prepareClass<gloo::AllreduceRingChunked, T>(context, workload, out);
    }
    if (name == "gloo-halving-doubling") {
      return prepareClass<gloo::AllreduceHalvingDoubling, T>(context, workload, out);
    }
    if (std::has_single_bit(
            static_cast<unsigned>(context->size))) {  // Its sums are wrong otherwise.
      return prepareClass<gloo::AllreduceBcube, T>(context, workload, out);
    }
  }
  return {};
}

}  // namespace

std::vector<std::string> glooPeerNames() {
  return {"gloo",
          "gloo-bcube",
          "gloo-ring",
          "gloo-ring-chunked",
          "gloo-halving-doubling",
          "gloo-bcube-class"};
}

Contender makeGlooPeer(const std::string& name, World& world) {
  return {name, [name, context = world.connectGloo()](const Workload& workload, const void* in,
                                                      void* out) {
            return withType(workload.partType(), [&]<typename T>(T /*tag*/) -> Call {
              if constexpr (!std::is_arithmetic_v<T> && !std::is_same_v<T, allfold::float16>) {
                return {};
              } else {
                using Stored = std::conditional_t<std::is_arithmetic_v<T>, T, gloo::float16>;
                return workload.count == 0 || !workload.isClassic()
                           ? Call()
                           : prepare<Stored>(name, context, workload, in, out);
              }
            });
          }};
}

}  // namespace bench
