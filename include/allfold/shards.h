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

/// Sums buffers of `count` elements, such as the gradients of micro-batches, with the bits of an
/// allreduce in which rank i held shard i. Each rank computes a run of the shards, which may be
/// empty, and holds a number of partial sums that is logarithmic in its length.
class ALLFOLD_API ShardSum {
 public:
  /// For this rank of `comm`, which it does not keep. Not collective.
  ShardSum(const Communicator& comm, size_t shards, size_t count, DataType type);
  ShardSum(ShardSum&& other) noexcept;
  ShardSum& operator=(ShardSum&& other) noexcept;
  ~ShardSum();

  /// This rank's shards are those from firstShard() to before endShard().
  size_t firstShard() const;
  size_t endShard() const;

  /// Takes each of them once, in ascending order. Not collective: a wrong argument is reported by
  /// allreduce(), on all ranks.
  void add(size_t shard, detail::Input data);

  /// The same, but the rank's last shard is only read by allreduce(), and must stay as it is until
  /// then. That saves copying it.
  void addDeferred(size_t shard, detail::Input data);

  /// Every rank's `out` becomes the sum of all shards. It may be the buffer of the deferred shard.
  /// Collective. Whether or not it throws, the next sum starts afterwards, in the same memory.
  void allreduce(Communicator& comm, detail::Output out);

 private:
  detail::ShardFold& fold() const;

  std::unique_ptr<detail::ShardFold> fold_;
};

}  // namespace allfold
