#include "contenders.h"

#include <algorithm>

#include "world.h"

namespace bench {
namespace {

constexpr std::string_view kForced = "allfold-";
constexpr std::string_view kBaseline = "baseline";
constexpr std::string_view kFloor = "floor";
constexpr std::string_view kUncompressed = "uncompressed";
constexpr auto kGlooPeers =
    std::to_array<std::string_view>({"gloo", "gloo-bcube", "gloo-ring", "gloo-ring-chunked",
                                     "gloo-halving-doubling", "gloo-bcube-class"});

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
  const auto prepareAsync = [comm](const Workload& workload, const void* in, void* out) {
    return prepareAllfoldAsync(*comm, workload, in, out);
  };
  return {.name = name,
          .prepare = prepare,
          .prepareAsync = prepareAsync,
          .promise = promiseOf(*comm),
          .baseline = name == kBaseline,
          .version = "allfold " ALLFOLD_VERSION};
}

}  // namespace

std::string peerNames() {
  std::string names = kHasMpi ? "none, mpi, " : "none, ";
  for (const std::string_view name : kGlooPeers) {
    names += kHasGloo ? std::string(name) + ", " : "";
  }
  return names +
         "allfold-ALGORITHM, uncompressed (allfold without ALLFOLD_COMPRESS), "
         "baseline (allfold's contiguous float32 sum of as many bytes), "
         "floor (the least that the machine allows on one host)";
}

bool isAllfold(const std::string& name) {
  return name == kBaseline || name == kUncompressed || name.starts_with(kForced);
}

bool isPeerName(const std::string& name) {
  return (kHasMpi && name == "mpi") || name == kFloor || isAllfold(name) ||
         (kHasGloo && std::ranges::count(kGlooPeers, name) > 0);
}

Contender makePeer(const std::string& name, World& world) {
  if (name == kFloor) {
    return makeFloor(world);
  }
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
