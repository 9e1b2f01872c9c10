// What the executor runs: a schedule in which messages within the host have become reads and writes
// of shared memory. Whatever the algorithm, only what leaves the host uses the network.
#pragma once

#include <algorithm>
#include <vector>

#include "base/bytes.h"
#include "reduce/codec.h"
#include "schedule/algorithms.h"

namespace allfold::detail {

/// How the ranks of a host reach each other's data.
enum class Access : uint8_t {
  staged,      ///< The sender copies it to its slot of shared memory.
  mapped,      ///< They read and write each other's buffers, which all have mapped.
  singleCopy,  ///< The kernel copies it out of the sender's buffer.
  network,     ///< As if they were on other hosts.
};

struct Place {
  static constexpr int kOwn = -1;

  Space space = Space::input;
  int member = kOwn;  // Whose it is, on this host.

  /// In the caller's buffers, in units. Elsewhere, in bytes for each element of a unit.
  uint32_t offset = 0;

  /// Elsewhere, the piece comes after so many other units, which are packed from `offset` on.
  uint32_t skipped = 0;

  bool isOwn(Space kind) const { return member == kOwn && space == kind; }
  bool operator==(const Place&) const = default;
};

/// A fold writes its result to every output. A copy has one source and one output.
struct Step {
  static constexpr int kOwnMessage = -1;

  /// For a copy to or from a message that is packed without loss. A place in such a message is its
  /// start and the units before, whose bytes only the message tells.
  struct Packing {
    enum Kind : uint8_t { none, pack, unpack, passOn };

    Kind kind = none;
    uint32_t sourceUnits = 0;  // These two are of the message that is read.
    int sender = kOwnMessage;
  };

  Piece piece;
  Form from;
  Form to;
  bool folds;
  std::vector<Place> sources;
  std::vector<Place> outs;
  size_t compressedSources = 0;  // The last ones.
  bool usesBuffers = false;      // The caller's.
  Packing packing{};

  bool usesCodec() const {
    return packing.kind != Packing::none || compressedSources > 0 || from == Form::compressed ||
           to == Form::compressed;
  }
};

struct NetworkTransfer {
  int peer;
  Piece piece;
  Form form;
  Place place;
};

/// A stage waits for the messages that the one before it posted, and for the awaited members to
/// finish that one. Then it runs its steps, and posts its own messages.
struct Stage {
  std::vector<int> awaited;
  std::vector<Step> steps;
  std::vector<NetworkTransfer> sends;
  std::vector<NetworkTransfer> receives;
};

struct ProgramKey {
  Problem problem;
  Access access = Access::staged;
  size_t elementSize = 1;
  size_t partialSize = 1;
  bool buffered = false;  // Transport::buffersSends().
  bool lossless = false;  // Whether the messages between hosts are packed.

  size_t sizeOf(Form form) const {
    return form == Form::element   ? elementSize
           : form == Form::partial ? partialSize
                                   : Codec::kMostValueBytes;
  }

  /// Whether a segment's units lie apart in the caller's buffers: one in each block, or in each
  /// stripe of a compressed allreduce.
  bool isStrided() const { return problem.pattern().hasBlocks() || problem.compressed; }

  /// A unit has a multiple of so many elements.
  size_t granule() const { return problem.compressed ? Codec::kBlockCount : 1; }

  /// The elements that a unit has room for beyond its own, for a packed message's headers. They are
  /// whole cache lines, and enough even for partial results of one byte.
  size_t slack() const {
    return lossless ? std::max<size_t>(kCacheLineBytes / elementSize, 16) : 0;
  }

  auto operator<=>(const ProgramKey&) const = default;
};

struct Program {
  ProgramKey key;
  std::vector<Stage> stages;
  uint32_t units = 1;
  std::span<const int> ranksByPosition;  // Empty unless it has blocks, and those are out of order.
  bool usesHost = false;
  bool usesNetwork = false;
  bool drains = false;   // Whether a rank's slot is free as soon as it has finished a segment.
  bool replies = false;  // Whether results go back over their operands, on this host.

  /// Whether it does more with the caller's buffers than read the input and write the output in
  /// steps, which is all that a view allows.
  bool needsPlain = false;

  size_t widestStep = 0;  // The most sources or outputs of any.

  // For each element of a unit, on the member of this host that needs most.
  size_t slotBytes = 0;
  size_t scratchBytes = 0;

  // Set by ProgramCache.

  /// Whether the ranks of the host meet in a barrier after each tick of the executor, instead of
  /// each waiting for the members that it needs. The barrier goes through the host's levels, and
  /// the lanes can share all of the staging memory.
  bool lockstep = false;

  size_t lanes = 1;         // The segments in flight.
  size_t unitCapacity = 1;  // The most elements in a unit that there is memory for,
  size_t unitLimit = 1;     // and that suit the caches and leave room to pack segments.

  /// Whether each lane has a slot of its own, of whatever size it needs.
  bool fitsSlots() const { return lockstep || usesNetwork; }
};

Program lower(const ProgramKey& key, const Topology& topology, int rank);

/// The same for any schedules. It asks for that of each rank of the host.
Program lower(const ProgramKey& key, const Topology& topology, int rank,
              const std::function<Schedule(int rank)>& scheduleOf);

}  // namespace allfold::detail
