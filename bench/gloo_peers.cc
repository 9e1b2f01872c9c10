// Gloo's own collectives, as contenders.
#include <fmt/format.h>
#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/allreduce_bcube.h>
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/alltoall.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/config.h>
#include <gloo/gather.h>
#include <gloo/math.h>
#include <gloo/reduce.h>
#include <gloo/scatter.h>

#include <array>
#include <bit>
#include <climits>

#include "binding.h"
#include "contenders.h"
#include "world.h"

namespace bench {
namespace {

using Context = std::shared_ptr<gloo::Context>;

size_t operationOf(const Workload& workload) {
  return static_cast<size_t>(workload.reduction.op().value_or(allfold::Op::sum));
}

template <typename T, typename Options>
std::shared_ptr<Options> reducing(const Context& context, const Workload& workload, const void* in,
                                  void* out) {
  using Reduce = void (*)(void*, const void*, const void*, size_t);
  const std::array<Reduce, 4> functions{gloo::sum<T>, gloo::product<T>, gloo::max<T>, gloo::min<T>};
  auto options = std::make_shared<Options>(context);
  if (in != out) {
    options->setInput(static_cast<T*>(const_cast<void*>(in)), workload.count);
  }
  options->setOutput(static_cast<T*>(out), workload.count);
  options->setReduceFunction(functions.at(operationOf(workload)));
  return options;
}

Call prepareCopy(const Context& context, const Workload& workload, const void* in, void* out) {
  auto* bytes = static_cast<uint8_t*>(out);
  if (workload.collective == Collective::barrier) {
    return [options = std::make_shared<gloo::BarrierOptions>(context)] { gloo::barrier(*options); };
  }
  if (workload.count == 0) {
    return {};
  }
  if (workload.collective == Collective::broadcast) {
    const auto options = std::make_shared<gloo::BroadcastOptions>(context);
    options->setOutput(bytes, workload.bytes());
    options->setRoot(workload.root);
    return [options] { gloo::broadcast(*options); };
  }
  auto* given = static_cast<uint8_t*>(const_cast<void*>(in));
  if (workload.collective == Collective::alltoall) {
    const auto options = std::make_shared<gloo::AlltoallOptions>(context);
    options->setInput(given, workload.bytes());
    options->setOutput(bytes, workload.bytes());
    return [options] { gloo::alltoall(*options); };
  }
  if (workload.collective == Collective::gather) {
    const auto options = std::make_shared<gloo::GatherOptions>(context);
    options->setInput(static_cast<uint8_t*>(workload.ownBlock<void>(given)), workload.blockBytes());
    options->setOutput(bytes, workload.bytes());
    options->setRoot(workload.root);
    return [options] { gloo::gather(*options); };
  }
  if (workload.collective == Collective::scatter) {
    const auto options = std::make_shared<gloo::ScatterOptions>(context);
    std::vector<uint8_t*> blocks(static_cast<size_t>(workload.ranks));
    for (size_t rank = 0; rank < blocks.size(); ++rank) {
      blocks[rank] = given + rank * workload.blockBytes();
    }
    options->setInputs(blocks, workload.blockBytes());
    options->setOutput(static_cast<uint8_t*>(workload.ownBlock(out)), workload.blockBytes());
    options->setRoot(workload.root);
    return [options] { gloo::scatter(*options); };
  }
  const auto options = std::make_shared<gloo::AllgatherOptions>(context);
  if (in != out) {
    options->setInput(static_cast<uint8_t*>(workload.ownBlock(const_cast<void*>(in))),
                      workload.blockBytes());
  }
  options->setOutput(bytes, workload.bytes());
  return [options] { gloo::allgather(*options); };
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
  if (workload.collective == Collective::reduce) {
    const auto options = reducing<T, gloo::ReduceOptions>(context, workload, in, out);
    options->setRoot(workload.root);
    return [options] { gloo::reduce(*options); };
  }
  // Like PyTorch, a reduce-scatter takes its block from a whole allreduce.
  if (name == "gloo" || name == "gloo-bcube") {
    const auto options = reducing<T, gloo::AllreduceOptions>(context, workload, in, out);
    if (name != "gloo") {
      options->setAlgorithm(gloo::AllreduceOptions::Algorithm::BCUBE);
    }
    return [options] { gloo::allreduce(*options); };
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

Prepare preparerOn(const std::string& name, const Context& context) {
  return [=](const Workload& workload, const void* in, void* out) {
    if (workload.variable || (workload.collective != Collective::allreduce && name != "gloo")) {
      return Call();
    }
    if (!workload.reduces()) {
      return prepareCopy(context, workload, in, out);
    }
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
  };
}

}  // namespace

Contender makeGlooPeer(const std::string& name, World& world) {
  // Gloo's I/O thread spins while the caller holds a connection's lock. If it has preempted the
  // caller, that wastes a time slice, which makes small calls ten times slower on busy cores.
  const WithoutPreemption batchScheduling;
  const Context asLaunched = world.connectGloo();
  const Unbound unbound;  // For the second context's I/O thread.
  return {.name = name,
          .prepare = preparerOn(name, asLaunched),
          .prepareUnbound = preparerOn(name, world.connectGloo()),
          .version = fmt::format("Gloo {}.{}.{}", GLOO_VERSION_MAJOR, GLOO_VERSION_MINOR,
                                 GLOO_VERSION_PATCH),
          .settings = {"TCP", "I/O thread under SCHED_BATCH",
                       "bound as the ranks are or unbound, whichever is faster"}};
}

}  // namespace bench
