#include <allfold/shards.h>

#include "base/errors.h"
#include "base/text.h"
#include "comm/adapter.h"
#include "comm/shard_fold.h"

namespace allfold {

ShardSum::ShardSum(const Communicator& comm, size_t shards, size_t count, DataType type) try
    : fold_(std::make_unique<detail::ShardFold>(shards, count, type, comm.rank(), comm.size())) {
} catch (...) {
  throw detail::currentError();
}

ShardSum::ShardSum(ShardSum&& other) noexcept = default;
ShardSum& ShardSum::operator=(ShardSum&& other) noexcept = default;
ShardSum::~ShardSum() = default;

detail::ShardFold& ShardSum::fold() const {
  if (!fold_) {
    detail::refuse("the ShardSum has been moved from");
  }
  return *fold_;
}

size_t ShardSum::firstShard() const {
  return fold().own().first;
}

size_t ShardSum::endShard() const {
  return fold().own().end;
}

void ShardSum::add(size_t shard, detail::Input data) try {
  fold().add(shard, fold().checked(data), false);
} catch (...) {
  throw detail::currentError();
}

void ShardSum::addDeferred(size_t shard, detail::Input data) try {
  fold().add(shard, fold().checked(data), true);
} catch (...) {
  throw detail::currentError();
}

void ShardSum::allreduce(Communicator& comm, detail::Output out) try {
  fold().allreduce(comm, fold().checked(out));
} catch (const std::bad_alloc&) {
  detail::Adapter::failCall(comm);
  throw detail::currentError();
}

}  // namespace allfold
