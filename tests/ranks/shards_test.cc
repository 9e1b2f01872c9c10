#include <allfold/shards.h>

#include "ranks/world.h"

namespace allfold::test {
namespace {

/// Twice with one ShardSum: from a buffer that is overwritten at once, and then in place.
void expectTheOneOrder(Communicator& comm, size_t shards, size_t count, DataType type) {
  SCOPED_TRACE(testing::Message() << shards << " shards of " << count << " " << name(type));
  std::vector<Bytes> values(shards);
  for (size_t shard = 0; shard < shards; ++shard) {
    values[shard] = randomValues(type, count, shard);
  }
  const Bytes expected = expectedFold({type, Op::sum}, values, true);
  ShardSum total(comm, shards, count, type);
  Bytes buffer(expected.size());
  for (const bool defers : {false, true}) {
    for (size_t shard = total.firstShard(); shard < total.endShard(); ++shard) {
      std::ranges::copy(values[shard], buffer.begin());
      if (defers) {
        total.addDeferred(shard, buffer.data());
      } else {
        total.add(shard, buffer.data());
        std::ranges::fill(buffer, std::byte{0x55});
      }
    }
    total.allreduce(comm, buffer.data());
    EXPECT_TRUE(sameValues(type, buffer.data(), expected));
  }
}

TEST(Shards, AnyNumberHasTheOneOrder) {
  for (const Mode mode : {Mode::exact, Mode::relaxed}) {
    Communicator comm = connect({.mode = mode});
    for (size_t shards = 1; shards <= 4 * static_cast<size_t>(comm.size()) + 1; ++shards) {
      expectTheOneOrder(comm, shards, 131, DataType::float32);
      expectTheOneOrder(comm, shards, 131, DataType::bfloat16);
    }
  }
}

TEST(Shards, EveryTypeAndPlacement) {
  const auto ranks = static_cast<size_t>(worldSize());
  for (const auto& [name, options] : placements()) {
    SCOPED_TRACE(name);
    Communicator comm = connect(options);
    expectTheOneOrder(comm, 2 * ranks + 1, 100'003, DataType::float64);
    for (const size_t shards : {ranks, 2 * ranks, size_t{11}}) {
      expectTheOneOrder(comm, shards, 0, DataType::float32);
      expectTheOneOrder(comm, shards, 2500, DataType::float16);
    }
  }
  Communicator comm = connect();
  for (size_t type = 0; type < kDataTypeCount; ++type) {
    for (const size_t shards : {size_t{1}, ranks, 2 * ranks, size_t{11}}) {
      expectTheOneOrder(comm, shards, 70, static_cast<DataType>(type));
    }
  }
}

TEST(Shards, AShardLeftOutOrAddedTwiceIsAnErrorOnAllRanks) {
  Communicator comm = connect();
  for (const int perRank : {1, 3}) {
    ShardSum total(comm, static_cast<size_t>(perRank) * comm.size(), 1, DataType::int32);
    const int one = 1;
    int out = -1;
    const auto sum = [&](const std::vector<size_t>& onFirstRank, const int* data) {
      for (size_t shard = total.firstShard(); comm.rank() > 0 && shard < total.endShard();
           ++shard) {
        total.add(shard, &one);
      }
      for (const size_t shard : comm.rank() == 0 ? onFirstRank : std::vector<size_t>()) {
        total.add(shard, data);
      }
      total.allreduce(comm, &out);
    };
    EXPECT_TRUE(refuses({"rank 0", "shard 0 was left out"}, [&] { sum({}, &one); }));
    EXPECT_TRUE(refuses({"shard 0 was added twice"}, [&] { sum({0, 0, 2}, &one); }));
    EXPECT_TRUE(refuses({"shard 3", "not among"}, [&] { sum({3}, &one); }));
    EXPECT_TRUE(refuses({"shard is null"}, [&] { sum({0}, nullptr); }));
    if (perRank == 3) {
      EXPECT_TRUE(refuses({"shard 1 was left out"}, [&] { sum({0, 2, 2}, &one); }));
    }
    EXPECT_EQ(out, -1);
    sum(perRank == 1 ? std::vector<size_t>{0} : std::vector<size_t>{0, 1, 2}, &one);
    EXPECT_EQ(out, perRank * comm.size());
  }
  EXPECT_TRUE(refuses({"0 shards"}, [&] { ShardSum(comm, 0, 1, DataType::int32); }));
}

TEST(Shards, RanksThatDisagreeAllGetAnError) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect();
  const auto sum = [&](Communicator& on, size_t shards, size_t count, DataType type) {
    std::array<int, 4> data{};
    void* storage = data.data();
    ShardSum total(comm, shards, count, type);
    for (size_t shard = total.firstShard(); shard < total.endShard(); ++shard) {
      total.add(shard, storage);
    }
    total.allreduce(on, storage);
  };
  const size_t odd = comm.rank() == 1 ? 1 : 0;
  const auto ranks = static_cast<size_t>(comm.size());
  for (const size_t shards : {ranks, 2 * ranks, size_t{11}}) {
    const auto disagrees = [&](size_t number, size_t count, DataType type) {
      return fails(ErrorCode::mismatch, {"same shards"}, [&] { sum(comm, number, count, type); });
    };
    EXPECT_TRUE(disagrees(shards + odd, 2, DataType::float32));
    EXPECT_TRUE(disagrees(shards, odd, DataType::float32));
    EXPECT_TRUE(disagrees(shards, 2, odd == 1 ? DataType::float16 : DataType::bfloat16));
  }
  Communicator alone = comm.split(comm.rank(), 0);
  EXPECT_TRUE(refuses({"was made for rank"}, [&] { sum(alone, 4, 1, DataType::int32); }));
  EXPECT_TRUE(works(comm));
}

}  // namespace
}  // namespace allfold::test
