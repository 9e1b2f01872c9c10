// Bookkeeping for transports that move messages piece by piece.
#pragma once

#include <allfold/error.h>

#include <array>
#include <cstdint>
#include <vector>

#include "base/transport.h"

namespace allfold::detail {

enum class Direction : uint8_t { send, receive };

struct PendingMessage : Message {
  size_t done = 0;

  std::byte* next() const { return data + done; }
  size_t left() const { return bytes - done; }
};

class MessageQueue {
 public:
  explicit MessageQueue(int size) : visited_(static_cast<size_t>(size)) {}

  size_t batches() const { return posted_ - retired_; }

  void push(std::span<const Message> sends, std::span<const Message> receives) {
    if (posted_ == retired_) {
      // Restart at the first batch, so that calls reuse memory that is already allocated and
      // cached.
      posted_ = retired_ = 0;
    }
    Batch& batch = batches_[posted_++ % batches_.size()];
    for (size_t direction = 0; direction < batch.size(); ++direction) {
      batch[direction].clear();
      for (const Message& message : direction == 0 ? sends : receives) {
        batch[direction].push_back({message});
      }
    }
  }

  /// Visits each peer's first unfinished message in the oldest `depth` batches. With `chain`, a
  /// visit that finishes its message goes on to the peer's next. Returns whether it visited any.
  template <typename Visit>
  bool forEachHead(Direction direction, size_t depth, bool chain, Visit visit) {
    bool any = false;
    ++sweep_;
    for (size_t batch = retired_; batch < retired_ + depth; ++batch) {
      for (auto& message : batches_[batch % batches_.size()][static_cast<size_t>(direction)]) {
        uint64_t& visited = visited_[static_cast<size_t>(message.peer)];
        if (message.left() > 0 && visited != sweep_) {
          visit(message);
          visited = chain && message.left() == 0 ? visited : sweep_;
          any = true;
        }
      }
    }
    return any;
  }

  /// A peer with an unfinished message in the oldest batch, or Error::kNoRank.
  int awaited() const {
    const Batch& batch = batches_[retired_ % batches_.size()];
    for (const Direction direction : {Direction::receive, Direction::send}) {
      for (const PendingMessage& message : batch[static_cast<size_t>(direction)]) {
        if (message.left() > 0) {
          return message.peer;
        }
      }
    }
    return Error::kNoRank;
  }

  /// Retires the oldest batch if it is complete.
  bool retire() {
    const bool complete = awaited() == Error::kNoRank;
    retired_ += complete ? 1 : 0;
    return complete;
  }

 private:
  using Batch = std::array<std::vector<PendingMessage>, 2>;

  std::array<Batch, Transport::kMaxBatches> batches_;
  size_t posted_ = 0;
  size_t retired_ = 0;
  std::vector<uint64_t> visited_;  // By peer: the last value of sweep_ at which it was visited.
  uint64_t sweep_ = 0;
};

}  // namespace allfold::detail
