// Tests in this folder run on every rank at once, over Gloo or MPI. They use EXPECT, not ASSERT:
// a rank that leaves a test early would keep the others waiting.
#pragma once

#include <allfold/communicator.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "support/errors.h"
#include "support/reference.h"

namespace allfold::test {

// Each engine's main file defines these.
int worldRank();
int worldSize();
Communicator connect(const Options& options = {});

/// For main(): only rank 0 reports what passes.
int runTests(int argc, char** argv);

/// A way to put the ranks on hosts, within those that they really are on.
struct Placement {
  std::string name;
  Options options;
};
std::vector<Placement> placements();

/// Every rank's input, by rank.
std::vector<Bytes> inputsOf(DataType type, size_t count, uint64_t seed = 0);

template <typename T>
const T& own(const std::vector<T>& byRank) {
  return byRank[static_cast<size_t>(worldRank())];
}

/// Whether an allreduce of random values has the bits of the reference.
testing::AssertionResult allreduces(Communicator& comm, Pair pair, size_t count, bool inPlace);

inline testing::AssertionResult works(Communicator& comm) {
  return allreduces(comm, {DataType::float32, Op::sum}, 100, true);
}

#define ALLFOLD_NEED_RANKS(least)                         \
  if (worldSize() < (least)) {                            \
    GTEST_SKIP() << "it takes at least " #least " ranks"; \
  }

}  // namespace allfold::test
