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
  staged,         ///< The sender copies the data to its slot of shared memory.
  sharedInputs,   ///< Receivers read the senders' inputs where they lie.
  sharedOutputs,  ///< Senders write to the receivers' outputs.
  shared,         ///< Both: the first round reads inputs, and later rounds write outputs.
  singleCopy,     ///< As sharedInputs, but the kernel copies out of an ordinary buffer.
  network,        ///< As if the ranks were on different hosts.
};

constexpr bool readsInputs(Access access) {
  return access == Access::sharedInputs || access == Access::shared || access == Access::singleCopy;
}

constexpr bool writesOutputs(Access access) {
  return access == Access::sharedOutputs || access == Access::shared;
}

/// Where a step or a message finds its data.
struct Place {
  static constexpr int kOwn = -1;

  Space space = Space::input;
  int member = kOwn;  // The rank of this host that owns the memory.

  /// In the caller's buffers this counts units. In scratch and slots it counts bytes for each
  /// element of a unit, so the executor multiplies it by the unit's length.
  uint32_t offset = 0;

  /// In scratch and slots, the data starts after this many units, which follow one another from
  /// `offset` on.
  uint32_t skipped = 0;

  bool isOwn(Space kind) const { return member == kOwn && space == kind; }
  bool operator==(const Place&) const = default;
};

/// A fold writes its result to every output. A copy has one source and one output.
struct Step {
  static constexpr int kOwnMessage = -1;

  /// Describes a copy to or from a message that is packed without loss. Packed units vary in
  /// length, so a Place in such a message has only the message's start and the number of units to
  /// skip.
  struct Packing {
    enum Kind : uint8_t { none, pack, unpack, passOn };

    Kind kind = none;
    uint32_t sourceUnits = 0;  // The length and the sender of the message that is read.
    int sender = kOwnMessage;
  };

  Piece piece;
  Form from;
  Form to;
  bool folds;
  std::vector<Place> sources;
  std::vector<Place> outs;
  size_t compressedSources = 0;  // So many of the last sources are compressed.
  bool usesBuffers = false;      // Whether it touches the input or output of any rank.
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
  bool readsPeers = false;  // Whether a step reads another rank's input.
};

struct ProgramKey {
  Problem problem;
  Access access = Access::staged;
  size_t elementSize = 1;
  size_t partialSize = 1;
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
  bool usesOwnSlot = false;
  bool drains = false;   // Whether a rank's slot is free as soon as it has finished a segment.
  bool replies = false;  // Whether results go back over their operands, on this host.

  /// Whether the program needs contiguous buffers. A strided view only allows steps that read the
  /// input or write the output.
  bool needsPlain = false;

  size_t widestStep = 0;  // The most sources or outputs of any.

  // The memory for each element of a unit, on the member of this host that needs most.
  size_t slotBytes = 0;
  size_t scratchBytes = 0;

  // Set by ProgramCache.

  /// Whether the ranks of the host meet in a barrier after each tick of the executor, instead of
  /// each waiting for the members that it needs. The barrier goes through the host's levels, and
  /// the lanes can share all of the staging memory.
  bool lockstep = false;

  size_t lanes = 1;         // The segments in flight.
  size_t unitCapacity = 1;  // The most elements in a unit that there is memory for.
  size_t unitLimit = 1;     // The most that also suit the caches, and leave room to copy views.

  /// Whether each lane has a slot of its own, of whatever size it needs.
  bool fitsSlots() const { return lockstep || usesNetwork; }
};

Program lower(const ProgramKey& key, const Topology& topology, int rank);

/// Lowers the given schedules instead of the key's own. It needs the schedule of each rank of the
/// host, to know where they stage their messages.
Program lower(const ProgramKey& key, const Topology& topology, int rank,
              const std::function<Schedule(int rank)>& scheduleOf);

}  // namespace allfold::detail
