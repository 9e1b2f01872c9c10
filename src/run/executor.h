// Runs a program, on any transport and in any memory space.
//
// The blocks are cut into segments that each run the whole program, a few of them at a time in
// lanes. While one segment folds, the next is being staged and the messages of others are in
// flight. All ranks take the segments' stages in the same order, so their messages match, and one
// counter tells a host's ranks how far each has come.
//
// A rank stages its first segment while its peers may still be reading the last call's. So the
// segments of a communicator's calls take the slots of the staging memory in turn. A program in
// lockstep needs none of that: it starts after the handshake, and ends with a barrier.
//
// A segment's units follow one another in the caller's buffers, unless the program is strided. Then
// it has a part of every block, or of every stripe that a compressed allreduce is cut into, and
// such parts follow one another only in scratch, slots and messages.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/transport.h"
#include "run/host_level.h"
#include "run/memory_space.h"
#include "schedule/program_cache.h"
#include "shm/store_choice.h"

namespace allfold::detail {

class Executor {
 public:
  /// `host` is null unless programs use it.
  Executor(Transport& network, MemorySpace& memory, const WaitPolicy& policy,
           HostLevel* host = nullptr)
      : network_(network),
        memory_(memory),
        policy_(policy),
        host_(host),
        movesData_(network.movesData()),
        stores_(host != nullptr && host->group.arena().hasFastStringStores()) {}

  /// `call`, `reducer` and `program` must outlive the run. `unitLimit` is the same on all ranks.
  void prepare(const Call& call, const Reducer& reducer, const Program& program, size_t unitLimit);

  /// Runs the first stage of the first segment, which writes only to this rank's slot. If all ranks
  /// of the host do that before their handshake, the handshake saves the program's first wait. A
  /// program in lockstep, or one whose first stage writes to peers, must not use it.
  void stageAhead();

  /// After the handshake.
  void run();

  /// From now on, the messages of calls of any size are Message::streamed.
  void streamAll() { leastStreamedBytes_ = 0; }

  /// What this rank has sent in packed messages since prepare().
  struct Packed {
    size_t plainBytes = 0;
    size_t bytes = 0;
  };
  Packed packed() const { return packed_; }

 private:
  struct Lane {
    size_t offset = 0;  // Of the segment, in every block.
    size_t unit = 0;    // Less than unit_ where that would reach into the next stripe.
    size_t slot = 0;
    size_t stagingOffset = 0;
    std::array<std::byte*, 4> starts{};  // Of the segment in this rank's own memory, by Space.
    uint64_t stage = 0;                  // The count of stages when it finished its last.
    bool posted = false;
  };

  void chooseUnit(size_t unitLimit);
  size_t busySegments() const;
  void meetInLockstep();
  void runStage(size_t segment, size_t index);
  void awaitStage(int member, uint64_t stage) const;
  void awaitAllPeers(uint64_t stage);
  size_t offsetInSlot(size_t slot) const;
  void advanceSlot(size_t slot);
  void chooseSlot(Lane& lane, size_t segment);
  void beginSegment(Lane& lane, size_t segment);
  void endSegment(const Lane& lane);
  void runFirstSteps(const Lane& lane);

  /// Each returns the number of elements that it has moved.
  size_t runSteps(const Lane& lane, const Stage& stage, Stores stores);
  size_t runUnitByUnit(const Lane& lane, const Step& step, Stores stores);

  void runPacking(const Lane& lane, const Step& step);

  /// Runs `step` on `count` elements, which start `units` units into its piece. In scratch and
  /// slots, that is `elements` elements.
  void runStep(const Lane& lane, const Step& step, Stores stores, size_t count, uint32_t units = 0,
               size_t elements = 0);
  bool post(const Lane& lane, const Stage& stage);
  Message packedMessage(const Lane& lane, const NetworkTransfer& transfer, bool isSend,
                        bool streamed);
  size_t capacityOf(const Lane& lane, const Piece& piece, Form form) const;
  bool isFollowed(const Lane& lane, const Piece& piece) const;

  /// The number in VariableCounts of the block at a position.
  int blockAt(bool ofOutput, size_t position) const;

  /// The elements that the lane's segment has of one unit, or of all of a block's units.
  size_t countOf(const Lane& lane, bool ofOutput, size_t unit) const;
  Slice partOf(const Lane& lane, Slice block) const;

  /// The elements that a piece takes in scratch, with each unit filled up to the program's granule.
  size_t extentOf(const Lane& lane, const Piece& piece) const;
  size_t countOf(const Lane& lane, const Piece& piece) const;
  size_t bytesOf(Form form, size_t count) const;

  /// Of a place in the caller's buffers, in elements.
  size_t offsetOf(const Lane& lane, const Place& place) const;
  std::byte* addressOf(const Lane& lane, const Place& place, const Piece& piece, Form form) const;
  std::byte* farAddressOf(const Lane& lane, const Place& place) const;
  void findBuffers(const Lane& lane, Operands& operands, uint32_t units) const;

  Transport& network_;
  MemorySpace& memory_;
  const WaitPolicy& policy_;
  HostLevel* host_;
  bool movesData_;
  StoreChoice stores_;
  uint64_t stages_ = kFirstCount;
  uint64_t peersStages_ = kFirstCount;  // All peers are known to have finished so many.
  size_t leastStreamedBytes_ = 8 * kMiB;
  size_t firstSlot_ = 0;
  std::array<size_t, kSlots> slotUsed_{};

  /// By slot: the stage that the peers must have finished before it can be used again.
  std::array<std::optional<uint64_t>, kMostLanes> slotFreeAt_;

  // The rest describes the current call.
  const Call* call_ = nullptr;
  const Reducer* reducer_ = nullptr;
  const Program* program_ = nullptr;
  size_t unit_ = 0;
  size_t room_ = 0;             // For a unit in scratch or a slot, which may be a little more.
  size_t stride_ = 0;           // From one unit of a segment to the next, within a block.
  size_t segmentElements_ = 0;  // From one segment to the next, in each block.
  size_t segments_ = 0;
  size_t laneBytes_ = 0;
  size_t slotBytes_ = 0;  // From one slot to the next.
  std::byte* scratch_ = nullptr;
  std::array<size_t, 4> unitBytes_{};  // For Place::offset, by Space.
  size_t blockBytes_ = 0;              // From one bounced block to the next.
  bool isEven_ = false;                // Whether units are evenly spaced in the caller's buffers,
  bool isDense_ = false;               // and whether there are no gaps between them.
  bool stagedAhead_ = false;

  /// Whether the program cannot run on the caller's buffers. Each segment is then copied into and
  /// out of a bounce buffer in scratch.
  bool bounces_ = false;

  std::vector<Lane> lanes_;
  Packed packed_;

  PackedReader reader_;
  PackedWriter writer_;  // It remembers from call to call whether values have shrunk.

  std::vector<Message> sends_;
  std::vector<Message> receives_;
  std::vector<const void*> sources_;
  std::vector<std::byte*> outs_;
};

}  // namespace allfold::detail
