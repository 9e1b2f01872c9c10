// One rank's part in a collective, as messages.
//
// A schedule is a list of rounds. A round's sends and receives are in flight together, and when
// all are complete its folds run in order. Every rank has the same number of rounds, and each send
// meets its receive in the same round. That is what lets the executor interleave the rounds of
// several segments.
//
// A schedule does not depend on the count. A call is cut into *segments*, and each segment has a
// fixed number of *units*. The executor chooses how many elements a unit has, and leaves out what
// lies beyond the end of a block. If a call has a block for each rank, a segment has one unit of
// each block, and those units are numbered by the ranks' positions in the Topology.
#pragma once

#include <allfold/index.h>

#include <cstdint>
#include <vector>

#include "reduce/reducer.h"

namespace allfold::detail {

/// Where data lies. `input` and `output` are the caller's buffers, which may be the same memory.
/// `scratch` is private memory, and `slot` is shared memory.
enum class Space : uint8_t { input, output, scratch, slot };

/// A range of a segment's units. It says which data is meant, and not where that data is stored.
struct Piece {
  bool ofOutput = false;  // Whether the blocks are those of the output, or of the input.
  uint32_t first = 0;
  uint32_t units = 1;  // 0 for the empty message of Schedule::receipt().

  auto operator<=>(const Piece&) const = default;
};

/// A piece of a segment, together with where and in which form it is stored.
struct Region {
  Space space = Space::input;
  Piece piece{};
  Form form = Form::element;
  uint32_t allocation = 0;  // For scratch, the index in Schedule::allocations.

  Region operator[](Slice slice) const {
    const Piece part{piece.ofOutput, piece.first + static_cast<uint32_t>(slice.offset),
                     static_cast<uint32_t>(slice.count)};
    return {space, part, form, allocation};
  }
  bool operator==(const Region&) const = default;
};

struct Transfer {
  int peer;
  Region region;
};

/// A fold of `sources` into `out`, or a plain copy of one source. The sources of a fold all have
/// the same form, except that compressed ones may come last.
struct Operation {
  std::vector<Region> sources;
  Region out;
  bool folds;
};

struct Round {
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  std::vector<Operation> operations;
};

struct Schedule {
  uint32_t units = 1;  // The number of units that a segment has in each block.
  std::vector<Round> rounds;
  std::vector<Region> allocations;

  /// The whole input and output of a segment, for a buffer that is a single block.
  Region input() const { return {Space::input, {false, 0, units}}; }
  Region output() const { return {Space::output, {false, 0, units}}; }

  void beginRound() { rounds.emplace_back(); }

  /// Returns fresh scratch. Each of its units must be written only once.
  Region allocate(Form form, Piece piece) {
    allocations.push_back({Space::scratch, piece, form, static_cast<uint32_t>(allocations.size())});
    return allocations.back();
  }

  void send(int peer, Region region) { rounds.back().sends.push_back({peer, region}); }

  /// Returns the region for an empty message, with which a receiver keeps its sender from running
  /// far ahead. The executor leaves the message out where that does no harm.
  Region receipt() { return allocate(Form::element, {false, 0, 0}); }

  Region receive(int peer, Region region) {
    rounds.back().receives.push_back({peer, region});
    return region;
  }

  Region fold(std::vector<Region> sources, Region out) {
    rounds.back().operations.push_back({std::move(sources), out, true});
    return out;
  }

  void copy(Region from, Region to) { rounds.back().operations.push_back({{from}, to, false}); }
};

}  // namespace allfold::detail
