// The implementation of ShardSum, which adapters also use. A rank folds its shards as they are
// added, merging completed subtrees of the reduction tree as a binary counter carries. Only the
// sums of the remaining subtrees travel between ranks.
#pragma once

#include <allfold/communicator.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/scratch.h"
#include "reduce/reducer.h"
#include "schedule/shards.h"

namespace allfold::detail {

class ALLFOLD_API ShardFold {
 public:
  ShardFold(size_t shards, size_t count, DataType type, int rank, int size);

  ShardRun own() const { return tree_.runOf(rank_); }

  /// The shard that add() expects.
  size_t next() const { return next_; }

  /// Adds a shard. With `defers`, the rank's last shard is read only in allreduce(). With an
  /// `owner`, the shard's memory may be kept and overwritten with a partial sum. It throws only for
  /// lack of memory, and has then changed nothing.
  void add(size_t shard, const void* data, bool defers, std::shared_ptr<void> owner = nullptr);

  /// Records an error for the next allreduce() to throw. An adapter calls it instead of add() for a
  /// shard that it cannot accept.
  void reject(std::string_view reason);

  /// Returns the buffer's address, and calls reject() if its type conflicts with the sum's.
  template <typename Void>
  Void* checked(AnyPointer<Void> buffer) {
    if (const char* conflict = typeConflict(buffer.pointee, {}, Reduction(type_, Op::sum))) {
      reject(conflict);
    }
    return buffer.data;
  }

  void allreduce(Communicator& comm, void* out);

  /// Drops what has been added.
  void restart();

 private:
  struct PartialSum {
    std::byte* data() const { return given ? static_cast<std::byte*>(given.get()) : own.data(); }

    Scratch own;
    std::shared_ptr<void> given;
  };

  /// The state for exchanging subtrees, when a plain allreduce would not add them in the right
  /// order.
  struct Exchange {
    std::vector<ShardRun> subtrees;  // The subtrees of all ranks, in order.
    std::vector<size_t> held;        // By rank: how many subtrees it has.
    size_t step = 0;                 // The elements that a rank folds at a time.
    Scratch packed;
    Scratch received;
    std::vector<size_t> sendCounts;
    std::vector<size_t> receiveCounts;
    std::vector<size_t> resultCounts;
    std::vector<ShardRun> stack;
    std::vector<std::byte*> values;
  };

  void foldStack(std::byte* result, size_t first, const void* data) const;
  bool loadsShards() const {
    return reducer_.partialSize != reducer_.elementSize || type_ == DataType::boolean;
  }
  void push(const void* data, std::shared_ptr<void> owner = nullptr);
  void dropGivenFrom(size_t level);
  void prepare(const Communicator& comm, const void* out);
  void prepareExchange();
  void sumOverRanks(Communicator& comm, std::byte* out);
  void exchangeSegment(Communicator& comm, std::byte* out, size_t first, size_t length);
  void foldReceived(std::byte* out, size_t length);

  ShardTree tree_;
  size_t rank_;
  size_t count_;
  DataType type_;
  Reducer reducer_;
  size_t next_;
  std::string error_;  // The first error since the last allreduce.
  const void* deferred_ = nullptr;
  Scratch onlyShard_;
  std::vector<ShardRun> stack_;
  std::vector<PartialSum> sums_;  // One for each subtree in stack_, followed by spare ones.
  Exchange exchange_;
};

}  // namespace allfold::detail
