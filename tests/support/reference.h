// The promises, written as plain scalar code that shares nothing with the library.
#pragma once

#include <allfold/types.h>

#include <gtest/gtest.h>

#include <cstddef>
#include <span>
#include <vector>

namespace allfold::test {

using Bytes = std::vector<std::byte>;

struct Pair {
  DataType type;
  Op op;

  /// In a scaled sum each rank has another factor.
  Reduction on(int rank) const;
};
std::ostream& operator<<(std::ostream& stream, const Pair& pair);

/// Every type with every operation that it has.
std::vector<Pair> allPairs();

/// Values of mixed magnitude, whose sum depends on the order, and now and then an edge case.
Bytes randomValues(DataType type, size_t count, uint64_t seed);

/// The fold of `sources` in the one order, rounded once. They are the ranks' inputs, or if `local`
/// all rank 0's.
Bytes expectedFold(Pair pair, std::span<const Bytes> sources, bool local = false);

/// Bit for bit, except that any NaN equals any other.
testing::AssertionResult sameValues(DataType type, const void* actual, const Bytes& expected);

}  // namespace allfold::test
