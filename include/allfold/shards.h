// A sum over a fixed number of shards, whose bits do not depend on the number of ranks.
// docs/reproducibility.md is the guide.
#pragma once

#include <allfold/communicator.h>
#include <allfold/config.h>
#include <allfold/types.h>

#include <cstddef>
#include <memory>

namespace allfold {

namespace detail {
class ShardFold;
}  // namespace detail

/// Sums buffers of `count` elements, such as the gradients of micro-batches. The result is bitwise
/// identical to an allreduce in which rank i held shard i. Each rank computes a contiguous range of
/// the shards, which may be empty, and stores a number of partial sums that is logarithmic in the
/// length of that range.
class ALLFOLD_API ShardSum {
 public:
  /// Creates this rank's part of the sum. It keeps no reference to `comm`. Not collective.
  ShardSum(const Communicator& comm, size_t shards, size_t count, DataType type);
  ShardSum(ShardSum&& other) noexcept;
  ShardSum& operator=(ShardSum&& other) noexcept;
  ~ShardSum();

  /// This rank's shards are those from firstShard() to before endShard().
  size_t firstShard() const;
  size_t endShard() const;

  /// Adds one of this rank's shards. Each must be added once, in ascending order. Not collective: a
  /// wrong argument is reported later by allreduce(), on all ranks.
  void add(size_t shard, detail::Input data);

  /// As add(), but the rank's last shard is not copied. allreduce() reads that shard from `data`,
  /// which must stay unchanged until then.
  void addDeferred(size_t shard, detail::Input data);

  /// Every rank's `out` becomes the sum of all shards. `out` may be the buffer of the deferred
  /// shard. Collective. Afterwards, even if the call throws, the object is ready for the next sum,
  /// and reuses its memory.
  void allreduce(Communicator& comm, detail::Output out);

 private:
  detail::ShardFold& fold() const;

  std::unique_ptr<detail::ShardFold> fold_;
};

}  // namespace allfold
