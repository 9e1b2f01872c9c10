#include "ranks/world.h"

namespace allfold::test {

int runTests(int argc, char** argv) {
  GTEST_FLAG_SET(brief, worldRank() != 0);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}

std::vector<Placement> placements() {
  const int rank = worldRank();
  const auto on = [](int host) { return Options{.hostId = std::to_string(host)}; };
  std::vector<Placement> all{{"as they are", {}}, {"apart", {.sharedMemory = false}}};
  if (worldSize() > 2) {
    all.push_back({"in pairs", on(rank / 2)});
    all.push_back({"round robin", on(rank % 2)});
    all.push_back({"uneven", on(rank == 0 ? 0 : 1 + rank / 4)});
  }
  return all;
}

std::vector<Bytes> inputsOf(DataType type, size_t count, uint64_t seed) {
  std::vector<Bytes> inputs(static_cast<size_t>(worldSize()));
  for (size_t rank = 0; rank < inputs.size(); ++rank) {
    inputs[rank] = randomValues(type, count, (seed + count) * 1000 + rank);
  }
  return inputs;
}

testing::AssertionResult allreduces(Communicator& comm, Pair pair, size_t count, bool inPlace) {
  // Long inputs repeat, since every rank computes the reference from all of them.
  const auto inputs = inputsOf(pair.type, std::min<size_t>(count, 1009));
  const auto repeated = [&](const Bytes& period) {
    Bytes values;
    while (values.size() < count * sizeOf(pair.type)) {
      values.insert(values.end(), period.begin(), period.end());
    }
    values.resize(count * sizeOf(pair.type));
    return values;
  };
  const Bytes original = repeated(own(inputs));
  Bytes in = original;
  Bytes apart(in.size());
  std::byte* out = inPlace ? in.data() : apart.data();
  comm.allreduce(in.data(), out, count, pair.on(worldRank()));
  if (!inPlace && in != original) {
    return testing::AssertionFailure() << "the input changed";
  }
  return sameValues(pair.type, out, repeated(expectedFold(pair, inputs)))
         << " on rank " << worldRank() << " in " << pair << (inPlace ? ", in place" : "");
}

}  // namespace allfold::test
