// A typed pointer must agree with the DataType or reducer that comes with it.
#include <allfold/reduce.h>
#include <allfold/shards.h>

#include "ranks/world.h"
#include "support/reducers.h"

namespace allfold::test {
namespace {

TEST(Types, APointerOfAnotherTypeIsRefusedOnEveryRank) {
  Communicator comm = connect();
  const auto ranks = static_cast<size_t>(comm.size());
  std::vector<double> in(10 * ranks, 0.75);
  std::vector<double> out(in.size(), -1);
  const auto refused = [](auto call) { return refuses({"points to float64", "float32"}, call); };
  constexpr DataType kOther = DataType::float32;
  EXPECT_TRUE(refused([&] { comm.broadcast(out.data(), 10, kOther, 0); }));
  EXPECT_TRUE(refused([&] { comm.allgather(in.data(), out.data(), 10, kOther); }));
  EXPECT_TRUE(refused([&] { comm.alltoall(in.data(), out.data(), 10, kOther); }));
  EXPECT_TRUE(refused([&] { comm.gather(in.data(), out.data(), 10, kOther, 0); }));
  EXPECT_TRUE(refused([&] { comm.scatter(in.data(), out.data(), 10, kOther, 0); }));
  EXPECT_TRUE(refused([&] { comm.broadcastAsync(out.data(), 10, kOther, 0).wait(); }));
  EXPECT_TRUE(
      refused([&] { comm.allreduce(in.data(), out.data(), 10, Reduction(kOther, Op::sum)); }));
  EXPECT_TRUE(refused([&] {
    ShardSum total(comm, ranks, 10, kOther);
    total.add(total.firstShard(), in.data());
    total.allreduce(comm, out.data());
  }));
  EXPECT_TRUE(refused([&] { combine(out.data(), in.data(), in.data(), 10, kOther, Op::sum); }));

  // One rank's alone.
  std::array<float, 10> right{};
  EXPECT_TRUE(refused([&] {
    comm.rank() == 0 ? comm.broadcast(out.data(), 10, kOther, 0)
                     : comm.broadcast(right.data(), 10, kOther, 0);
  }));
  EXPECT_EQ(out, std::vector<double>(in.size(), -1));
  EXPECT_TRUE(works(comm));
}

TEST(Types, AnyBufferMayBeGivenAsStorage) {
  Communicator comm = connect();
  double value = comm.rank() == 0 ? 0.75 : 0;
  comm.broadcast(&value, sizeof(value), DataType::uint8, 0);
  EXPECT_EQ(value, 0.75);
  value = comm.rank() == 0 ? 1.5 : 0;
  comm.broadcast(static_cast<void*>(&value), 2, DataType::float32, 0);
  EXPECT_EQ(value, 1.5);
}

}  // namespace
}  // namespace allfold::test
