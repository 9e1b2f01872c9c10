#include "comm/shard_fold.h"

#include <algorithm>

#include "base/buffer_checks.h"
#include "base/device_pointer.h"
#include "base/errors.h"
#include "comm/adapter.h"
#include "reduce/copy.h"

namespace allfold::detail {
namespace {

constexpr size_t kMostShards = size_t{1} << 48;

// How much a rank receives at a time: little enough to stay in L2 until it is folded.
constexpr size_t kExchangedBytes = 512 * kKiB;

size_t checkedShards(size_t shards) {
  if (shards == 0 || shards > kMostShards) {
    refuse("ShardSum: there are ", shards, " shards; there must be 1 to 2^48");
  }
  return shards;
}

void checkHostBuffer(const void* buffer, size_t bytes, const char* role) {
  checkBuffer(buffer, bytes, role);
  if (bytes > 0) {
    checkOnHost(buffer, role);
  }
}

}  // namespace

ShardFold::ShardFold(size_t shards, size_t count, DataType type, int rank, int size)
    : tree_(checkedShards(shards), static_cast<size_t>(size)),
      rank_(static_cast<size_t>(rank)),
      count_(count),
      type_(type),
      reducer_(Reducer::of({type, Op::sum}, shards)),
      next_(own().first) {
  checkedBytes(count, reducer_.partialSize);
}

void ShardFold::reject(std::string_view reason) {
  if (error_.empty()) {
    error_ = reason;
  }
}

void ShardFold::add(size_t shard, const void* data, bool defers, std::shared_ptr<void> owner) {
  try {
    if (shard < own().first || shard >= own().end) {
      refuse("shard ", shard, " was added, which is not among this rank's ", own().size());
    }
    if (shard < next_) {
      refuse("shard ", shard, " was added twice");
    }
    if (shard > next_) {
      refuse("shard ", next_, " was left out, or comes after shard ", shard);
    }
    checkHostBuffer(data, count_ * reducer_.elementSize, "shard");
  } catch (const Error& error) {
    if (isOutOfMemory(error)) {
      throw;
    }
    reject(reasonOf(error));
  }
  if (!error_.empty()) {
    return;
  }
  if (defers && shard + 1 == own().end && count_ > 0) {
    deferred_ = data;
  } else if (tree_.shards() == tree_.ranks()) {  // One shard per rank needs no partial sums.
    const size_t bytes = count_ * reducer_.elementSize;
    copyBytes(onlyShard_.reserve(bytes), data, bytes);
    deferred_ = onlyShard_.data();
  } else {
    push(data, std::move(owner));
  }
  ++next_;
}

// Folds the shard at `data` and the subtrees that it completes, stack_[first] and later, into
// `result`, in one pass over memory.
void ShardFold::foldStack(std::byte* result, size_t first, const void* data) const {
  const bool loads = loadsShards();
  const size_t depth = stack_.size();
  if (first == depth) {
    loads ? reducer_.fold(result, Form::partial, {&data, 1}, Form::element, count_)
          : copyBytes(result, data, count_ * reducer_.elementSize);
    return;
  }
  const size_t perBlock = loads || depth - first > 2 ? kBlockBytes / reducer_.partialSize : count_;
  for (size_t done = 0; done < count_; done += perBlock) {
    const size_t length = std::min(perBlock, count_ - done);
    const size_t offset = done * reducer_.partialSize;
    Block block;
    // Sources are listed newest first: addition commutes, so (c + b) + a equals a + (b + c).
    std::array<const void*, 3> sources{advanced(data, done * reducer_.elementSize)};
    if (loads) {
      reducer_.fold(&block, Form::partial, {sources.data(), 1}, Form::element, length);
      sources[0] = &block;
    }
    for (size_t level = depth; level > first; sources[0] = &block) {
      size_t taken = 1;
      for (; taken < sources.size() && level > first; ++taken) {
        sources[taken] = sums_[--level].data() + offset;
      }
      reducer_.fold(level == first ? result + offset : block.bytes.data(), Form::partial,
                    {sources.data(), taken}, Form::partial, length);
    }
  }
}

void ShardFold::push(const void* data, std::shared_ptr<void> owner) {
  const size_t shard = stack_.empty() ? own().first : stack_.back().end;
  const size_t target = stack_.size() - tree_.completedBy(stack_, {shard, shard + 1});
  stack_.reserve(target + 1);
  sums_.resize(std::max(sums_.size(), target + 1));
  if (target < stack_.size()) {
    foldStack(sums_[target].data(), target, data);
  } else if (owner && !loadsShards()) {
    sums_[target].given = std::move(owner);
  } else {
    foldStack(sums_[target].own.reserve(count_ * reducer_.partialSize), target, data);
  }
  dropGivenFrom(target + 1);
  const size_t first = target == stack_.size() ? shard : stack_[target].first;
  stack_.resize(target);
  stack_.push_back({first, shard + 1});
}

void ShardFold::dropGivenFrom(size_t level) {
  for (; level < sums_.size(); ++level) {
    sums_[level].given.reset();
  }
}

void ShardFold::restart() {
  next_ = own().first;
  deferred_ = nullptr;
  error_.clear();
  stack_.clear();
  dropGivenFrom(0);
}

void ShardFold::allreduce(Communicator& comm, void* out) {
  const auto end = [](ShardFold* self) { self->restart(); };
  const std::unique_ptr<ShardFold, decltype(end)> guard(this, end);
  try {
    Adapter::drain(comm);
    const CompressionScope uncompressed(comm, {});
    // The first call compares the ranks' numbers of shards. With one shard for each rank, the
    // allreduce itself does that, since a rank with another number makes a different call.
    Arguments agreement{Collective::shardSum, nullptr, nullptr, tree_.shards(), {type_, Op::sum}};
    if (tree_.shards() == tree_.ranks() && comm.mode() == Mode::exact) {
      agreement = {Collective::allreduce, nullptr, out, count_, {type_, Op::sum}};
    }
    Adapter::runPrepared(comm, agreement, [&] {
      prepare(comm, out);
      agreement.in = deferred_;
    });
    if (agreement.collective == Collective::shardSum) {
      sumOverRanks(comm, static_cast<std::byte*>(out));
    }
  } catch (const Error& error) {
    throw error.code() != ErrorCode::mismatch
        ? error
        : reworded(error, "", "; all need a ShardSum with the same shards, count and type");
  }
}

// Does everything that can fail on this rank alone, before the ranks communicate.
void ShardFold::prepare(const Communicator& comm, const void* out) {
  if (std::cmp_not_equal(comm.rank(), rank_) || std::cmp_not_equal(comm.size(), tree_.ranks())) {
    refuse("it was made for rank ", rank_, " of ", tree_.ranks(), ", and this is rank ",
           comm.rank(), " of ", comm.size());
  }
  if (!error_.empty()) {
    refuse(error_);
  }
  if (next_ < own().end) {
    refuse("shard ", next_, " was left out");
  }
  checkHostBuffer(out, count_ * reducer_.elementSize, "output");
  const bool ordered = comm.mode() == Mode::exact;
  if (ordered && tree_.shards() == tree_.ranks()) {
    return;
  }
  const bool exchanges = !ordered || !tree_.followsRanks();
  if (deferred_ != nullptr) {
    const size_t bytes = count_ * reducer_.elementSize;
    checkOverlap(deferred_, bytes, out, bytes, deferred_ == out);
    // Push the deferred shard only if partial sums are needed. Otherwise sumOverRanks() folds it
    // straight into the output, where an allreduce is fastest.
    if (exchanges || reducer_.partialSize != reducer_.elementSize) {
      push(std::exchange(deferred_, nullptr));
    }
  }
  if (exchanges) {
    prepareExchange();
  }
}

void ShardFold::prepareExchange() {
  if (exchange_.step > 0) {
    return;
  }
  Exchange made;
  for (size_t rank = 0; rank < tree_.ranks(); ++rank) {
    const std::vector<ShardRun> subtrees = tree_.subtreesOf(rank);
    made.subtrees.insert(made.subtrees.end(), subtrees.begin(), subtrees.end());
    made.held.push_back(subtrees.size());
  }
  const size_t total = made.subtrees.size();
  const size_t even = divideUp(count_, tree_.ranks());
  made.step =
      roundUp(std::max<size_t>(std::min(even, kExchangedBytes / reducer_.partialSize / total), 1),
              kCacheLineBytes);
  made.packed.reserve(made.step * tree_.ranks() * made.held[rank_] * reducer_.partialSize);
  made.received.reserve(made.step * total * reducer_.partialSize);
  made.sendCounts = made.receiveCounts = made.resultCounts = made.held;
  made.stack.reserve(total);
  made.values.reserve(total);
  exchange_ = std::move(made);
}

void ShardFold::sumOverRanks(Communicator& comm, std::byte* out) {
  if (comm.mode() != Mode::exact || !tree_.followsRanks()) {
    Adapter::run(comm, {Collective::shardSum, nullptr, nullptr, count_});  // Compares the counts.
    const size_t segment = exchange_.step * tree_.ranks();
    for (size_t first = 0; first < count_; first += segment) {
      exchangeSegment(comm, out, first, std::min(segment, count_ - first));
    }
    return;
  }
  void* sum = deferred_ != nullptr ? out : sums_.front().data();
  if (deferred_ != nullptr) {
    foldStack(out, 0, deferred_);
  }
  if (reducer_.partialSize == reducer_.elementSize) {
    comm.allreduce(sum, static_cast<void*>(out), count_, Reduction(type_, Op::sum));
    return;
  }
  comm.allreduce(sum, sum, count_, Reduction(DataType::float32, Op::sum));
  reducer_.fold(out, Form::element, {&sum, 1}, Form::partial, count_);
}

// Each rank gets its slice of every subtree, folds them, and hands out the result.
void ShardFold::exchangeSegment(Communicator& comm, std::byte* out, size_t first, size_t length) {
  Exchange& all = exchange_;
  const auto sliceOf = [&](size_t rank) {
    const size_t start = std::min(rank * all.step, length);
    return Slice{first + start, std::min(all.step, length - start)};
  };
  const size_t size = reducer_.partialSize;
  const Slice mine = sliceOf(rank_);
  std::byte* packed = all.packed.data();
  for (size_t rank = 0; rank < tree_.ranks(); ++rank) {
    const Slice slice = sliceOf(rank);
    for (size_t held = 0; held < all.held[rank_]; ++held, packed += slice.count * size) {
      copyBytes(packed, sums_[held].data() + slice.offset * size, slice.count * size);
    }
    all.sendCounts[rank] = all.held[rank_] * slice.count;
    all.receiveCounts[rank] = all.held[rank] * mine.count;
    all.resultCounts[rank] = slice.count;
  }
  comm.alltoallv(static_cast<void*>(all.packed.data()), static_cast<void*>(all.received.data()),
                 all.sendCounts, all.receiveCounts,
                 size == reducer_.elementSize ? type_ : DataType::float32);
  std::byte* const result = out + mine.offset * reducer_.elementSize;
  foldReceived(result, mine.count);
  comm.allgatherv(result, out + first * reducer_.elementSize, all.resultCounts, type_);
}

void ShardFold::foldReceived(std::byte* out, size_t length) {
  Exchange& all = exchange_;
  all.stack.clear();
  all.values.clear();
  std::byte* received = all.received.data();
  for (ShardRun subtree : all.subtrees) {
    std::byte* value = std::exchange(received, received + length * reducer_.partialSize);
    for (size_t taken = tree_.completedBy(all.stack, subtree); taken > 0; --taken) {
      const std::array<const void*, 2> pair{all.values.back(), value};
      value = all.values.back();
      reducer_.fold(value, Form::partial, pair, Form::partial, length);
      subtree.first = all.stack.back().first;
      all.stack.pop_back();
      all.values.pop_back();
    }
    all.stack.push_back(subtree);
    all.values.push_back(value);
  }
  const void* total = all.values.front();
  reducer_.fold(out, Form::element, {&total, 1}, Form::partial, length);
}

}  // namespace allfold::detail
