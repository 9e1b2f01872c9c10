// One rank's part in a collective, as messages.
//
// A schedule is a list of rounds. A round's sends and receives are in flight together, and when
// all are complete its folds run in order. Every rank has the same number of rounds, and each send
// meets its receive in the same round. That is what lets the executor interleave the rounds of
// several segments.
//
// It knows no counts. A segment has a number of units, the executor chooses how many elements a
// unit has, and what lies beyond the end of a block is left out. If a call has a block for each
// rank, a segment has one unit of each, and those are numbered by the ranks' positions in the
// Topology.
#pragma once

#include <allfold/index.h>

#include <cstdint>
#include <vector>

#include "reduce/reducer.h"

namespace allfold::detail {

/// The caller's two buffers, which may be the same memory; private memory; and shared memory.
enum class Space : uint8_t { input, output, scratch, slot };

/// Which of a segment's data something is, wherever it lies.
struct Piece {
  bool ofOutput = false;  // Whether the blocks are those of the output, or of the input.
  uint32_t first = 0;
  uint32_t units = 1;  // 0 for a receipt.

  auto operator<=>(const Piece&) const = default;
};

struct Region {
  Space space = Space::input;
  Piece piece{};
  Form form = Form::element;
  uint32_t allocation = 0;  // Of scratch.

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

/// A fold of sources that have one form, which compressed ones may follow, or a plain copy of one.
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
  uint32_t units = 1;  // Of each block.
  std::vector<Round> rounds;
  std::vector<Region> allocations;

  /// Of a single block.
  Region input() const { return {Space::input, {false, 0, units}}; }
  Region output() const { return {Space::output, {false, 0, units}}; }

  void beginRound() { rounds.emplace_back(); }

  /// Fresh scratch, of which each unit is to be written once.
  Region allocate(Form form, Piece piece) {
    allocations.push_back({Space::scratch, piece, form, static_cast<uint32_t>(allocations.size())});
    return allocations.back();
  }

  void send(int peer, Region region) { rounds.back().sends.push_back({peer, region}); }

  /// For a message without data, which keeps a rank from running far ahead of those that it sends
  /// to. The executor leaves it out where that does no harm.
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
