// Where the executor keeps its buffers, and who runs its steps.
#pragma once

#include <optional>
#include <span>

#include "call/call.h"
#include "reduce/lossless.h"
#include "reduce/stream.h"
#include "schedule/program.h"

namespace allfold::detail {

/// A step of one segment.
struct Operands {
  const Step& step;
  size_t count;
  std::span<const void*> sources;
  std::span<std::byte*> outs;
  Stores storesForPeers;  // For data that another rank will read.
  size_t position = 0;    // Of the piece in its block.
  size_t lookahead = 0;   // From `position` to the same piece of the lane's next segment.

  // Which operands are the caller's own buffers. These are set only for a step with several outs,
  // or if the buffers are views, whose addresses in `sources` and `outs` mean nothing.
  const void** input = nullptr;  // One of the sources.
  size_t inputOffset = 0;
  size_t nextInputOffset = 0;            // In the next segment.
  std::optional<size_t> outputOffset{};  // Of the first out.

  // These take the place of an address in a packed message.
  PackedReader* reader = nullptr;
  PackedWriter* writer = nullptr;
};

class MemorySpace {
 public:
  MemorySpace() = default;
  MemorySpace(const MemorySpace&) = delete;
  MemorySpace& operator=(const MemorySpace&) = delete;
  virtual ~MemorySpace() = default;

  /// Whether the program can run on the caller's buffers. If not, segments are copied in and out.
  virtual bool reaches(const Call& call, const Program& program) const = 0;

  /// Growing drops the contents.
  virtual std::byte* reserve(size_t bytes) = 0;

  virtual void read(const Call& call, void* to, Slice slice) = 0;
  virtual void write(const Call& call, Slice slice, const void* from) = 0;
  virtual void run(const Call& call, const Reducer& reducer, const Operands& operands) = 0;

  /// After the steps that follow a batch of messages.
  virtual void endRound() {}
};

}  // namespace allfold::detail
