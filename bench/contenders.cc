#include "contenders.h"

#include <algorithm>

#include "world.h"

namespace bench {
namespace {

constexpr std::string_view kForced = "allfold-";
constexpr std::string_view kBaseline = "baseline";
constexpr std::string_view kUncompressed = "uncompressed";
constexpr auto kGlooPeers =
    std::to_array<std::string_view>({"gloo", "gloo-bcube", "gloo-ring", "gloo-ring-chunked",
                                     "gloo-halving-doubling", "gloo-bcube-class"});

Call prepareAllfoldVariable(allfold::Collectives& calls, const Workload& workload, const void* in,
                            void* out, allfold::DataType type, size_t parts) {
  std::vector<size_t> counts = workload.counts();
  for (size_t& count : counts) {
    count *= workload.reduces() ? 1 : parts;
  }
  const void* from = workload.ownBlock(in);
  void* to = workload.ownBlock(out);
  switch (workload.collective) {
    case Collective::reduceScatter:
      return [=, &calls] { calls.reduceScatterv(in, to, counts, workload.reduction); };
    case Collective::allgather:
      return [=, &calls] { calls.allgatherv(from, out, counts, type); };
    case Collective::gather:
      return [=, &calls] { calls.gatherv(from, out, counts, type, workload.root); };
    case Collective::scatter:
      return [=, &calls] { calls.scatterv(in, to, counts, type, workload.root); };
    default:
      return [=, &calls] { calls.alltoallv(in, out, counts, counts, type); };
  }
}

// The mode stays the environment's, so that all of allfold's columns keep the same promises.
Contender makeAllfold(const std::string& name, World& world) {
  allfold::Options options;
  if (name == kUncompressed) {
    options.compression = allfold::Compression::none;
  } else if (name != kBaseline) {
    allfold::parseAlgorithm(name.substr(kForced.size()), options);
  }
  const auto comm = std::make_shared<allfold::Communicator>(world.connect(options));
  const auto prepare = [comm](const Workload& workload, const void* in, void* out) {
    return prepareAllfold(*comm, workload, in, out);
  };
  return {.name = name,
          .prepare = prepare,
          .promise = promiseOf(*comm),
          .baseline = name == kBaseline,
          .version = "allfold " ALLFOLD_VERSION};
}

}  // namespace

Call prepareAllfold(allfold::Collectives& calls, const Workload& workload, const void* in,
                    void* out) {
  const allfold::Reduction reduction = workload.reduction;
  const allfold::DataType type = reduction.type().value_or(allfold::DataType::uint8);
  const size_t parts = reduction.elementSize() / sizeOf(type);
  const size_t count = workload.count;
  const size_t block = workload.blockCount();
  if (workload.variable) {
    return prepareAllfoldVariable(calls, workload, in, out, type, parts);
  }
  switch (workload.collective) {
    case Collective::allreduce:
      return [=, &calls] { calls.allreduce(in, out, count, reduction); };
    case Collective::reduceScatter:
      out = workload.ownBlock(out);
      return [=, &calls] { calls.reduceScatter(in, out, block, reduction); };
    case Collective::allgather:
      in = workload.ownBlock(in);
      return [=, &calls] { calls.allgather(in, out, block * parts, type); };
    case Collective::reduce:
      return [=, &calls] { calls.reduce(in, out, count, reduction, workload.root); };
    case Collective::broadcast:
      return [=, &calls] { calls.broadcast(out, count * parts, type, workload.root); };
    case Collective::alltoall:
      return [=, &calls] { calls.alltoall(in, out, block * parts, type); };
    case Collective::gather:
      in = workload.ownBlock(in);
      return [=, &calls] { calls.gather(in, out, block * parts, type, workload.root); };
    case Collective::scatter:
      out = workload.ownBlock(out);
      return [=, &calls] { calls.scatter(in, out, block * parts, type, workload.root); };
    default:
      return [&calls] { calls.barrier(); };
  }
}

std::string peerNames() {
  std::string names = kHasMpi ? "none, mpi, " : "none, ";
  for (const std::string_view name : kGlooPeers) {
    names += kHasGloo ? std::string(name) + ", " : "";
  }
  return names +
         "allfold-ALGORITHM, uncompressed (allfold without ALLFOLD_COMPRESS), "
         "baseline (allfold's contiguous float32 sum of as many bytes)";
}

bool isAllfold(const std::string& name) {
  return name == kBaseline || name == kUncompressed || name.starts_with(kForced);
}

bool isPeerName(const std::string& name) {
  return (kHasMpi && name == "mpi") || isAllfold(name) ||
         (kHasGloo && std::ranges::count(kGlooPeers, name) > 0);
}

Contender makePeer(const std::string& name, World& world) {
#if ALLFOLD_BENCH_MPI
  if (name == "mpi") {
    return makeMpiPeer();
  }
#endif
#if ALLFOLD_BENCH_GLOO
  if (!isAllfold(name)) {
    return makeGlooPeer(name, world);
  }
#endif
  return makeAllfold(name, world);
}

}  // namespace bench
