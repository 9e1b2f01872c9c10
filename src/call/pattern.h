// The table of collectives. Argument checks, schedules and staging are driven by a collective's row
// in this table, and do not test for particular collectives.
#pragma once

#include <allfold/communicator.h>

#include <array>
#include <string_view>

namespace allfold::detail {

enum class Ranks : uint8_t { none, root, allButRoot, all };

/// A buffer is one block, or has a block for each rank.
enum class Blocks : uint8_t { one, perRank };

/// What a call is given beside its buffers and their count.
enum class Extra : uint8_t { none, bufferList, pairCounts };

/// How a collective moves data. *Givers* are the ranks whose input is read, and *getters* are the
/// ranks whose output is written. `folds` says whether the inputs are reduced.
struct alignas(32) Pattern {
  std::string_view name;
  Ranks givers = Ranks::none;
  Ranks getters = Ranks::none;
  Blocks input = Blocks::one;   // Block r is for rank r. A single block is for all getters.
  Blocks output = Blocks::one;  // Block r is from rank r.
  bool folds = false;
  Extra extra = Extra::none;

  static constexpr bool includes(Ranks ranks, int rank, int root) {
    return ranks == Ranks::all || ranks == (rank == root ? Ranks::root : Ranks::allButRoot);
  }

  constexpr bool scatters() const { return input == Blocks::perRank; }
  constexpr bool gathers() const { return output == Blocks::perRank; }
  constexpr bool hasBlocks() const { return scatters() || gathers(); }
  constexpr bool hasRoot() const { return givers == Ranks::root || getters == Ranks::root; }

  /// Whether each block is from one rank and for one rank.
  constexpr bool isPairwise() const { return !folds && (scatters() || getters == Ranks::root); }

  /// Whether every rank gets the same reduction.
  constexpr bool foldsForAll() const { return folds && getters == Ranks::all && !scatters(); }
};

inline constexpr auto kPatterns = [] {
  using enum Ranks;
  using enum Blocks;
  return std::to_array<Pattern>({
      // In the order of Collective.
      {"allreduce", all, all, one, one, true},
      {"fused allreduce", all, all, one, one, true, Extra::bufferList},
      {"reduceScatter", all, all, perRank, one, true},
      {"allgather", all, all, one, perRank},
      {"reduce", all, root, one, one, true},
      {"broadcast", root, allButRoot, one, one},
      {"barrier"},
      {"allocate"},
      {"gather", all, root, one, perRank},
      {"scatter", root, all, perRank, one},
      {"alltoall", all, all, perRank, perRank},
      {"alltoallv", all, all, perRank, perRank, false, Extra::pairCounts},
      {"split"},
      {"ShardSum"},
  });
}();
static_assert(kPatterns.size() == static_cast<size_t>(Collective::shardSum) + 1);

constexpr const Pattern& patternOf(Collective collective) {
  return kPatterns[static_cast<size_t>(collective)];
}

/// Returns the collective's name, or "invalid" for a value outside the enumeration, which another
/// rank might send.
constexpr std::string_view name(Collective collective) {
  return collective <= Collective::shardSum ? patternOf(collective).name : "invalid";
}

}  // namespace allfold::detail
