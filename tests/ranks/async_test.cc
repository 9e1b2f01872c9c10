#include <numeric>

#include "ranks/world.h"

namespace allfold::test {
namespace {

constexpr size_t kAsyncCount = 100'000;

TEST(Async, CallsRunInOrderAndMayBeAwaitedInAny) {
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    const int size = comm.size();
    const auto ranks = static_cast<size_t>(size);
    std::vector<int> block(kAsyncCount, 1);
    std::vector<int> all(kAsyncCount * ranks);
    int* p = block.data();
    std::vector<Request> requests;
    requests.push_back(comm.allreduceAsync(p, p, kAsyncCount, Op::sum));
    requests.push_back(comm.allgatherAsync(p, all.data(), kAsyncCount));
    requests.push_back(comm.reduceScatterAsync(all.data(), p, kAsyncCount, Op::sum));
    requests.push_back(comm.reduceAsync(p, p, kAsyncCount, Op::sum, 0));
    requests.push_back(comm.broadcastAsync(p, kAsyncCount, 0));
    requests.push_back(
        comm.allreduceAsync(std::array{Buffer{p, p, kAsyncCount}}, {DataType::int32, Op::sum}));
    requests.push_back(comm.barrierAsync());
    requests[static_cast<size_t>(comm.rank()) % requests.size()].wait();
    while (!requests.back().test()) {
    }
    EXPECT_TRUE(std::ranges::all_of(requests, &Request::test));
    EXPECT_TRUE(block == std::vector<int>(kAsyncCount, size * size * size * size)) << name;
  }
}

TEST(Async, StartingDoesNotWaitForTheOthers) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect();
  Communicator other = connect();
  int value = 1;
  Request request;
  if (comm.rank() == 0) {
    request = comm.allreduceAsync(&value, &value, 1, Op::sum);
    EXPECT_FALSE(request.test());
  }
  other.barrier();
  if (comm.rank() != 0) {
    comm.allreduce(&value, &value, 1, Op::sum);
  }
  request.wait();
  EXPECT_EQ(value, comm.size());
}

TEST(Async, CommunicatorsProgressWhicheverIsAwaited) {
  for (const auto& [name, options] : placements()) {
    std::array comms{connect(options), connect(options)};
    std::vector values(2, std::vector<int>(kAsyncCount, 1));
    std::array<Request, 2> requests;
    const size_t first = static_cast<size_t>(worldRank()) % 2;
    for (const size_t i : {first, 1 - first}) {
      requests[i] =
          comms[i].allreduceAsync(values[i].data(), values[i].data(), kAsyncCount, Op::sum);
    }
    requests[first].wait();
    requests[1 - first].wait();
    EXPECT_TRUE(values == std::vector(2, std::vector<int>(kAsyncCount, worldSize()))) << name;
  }
}

TEST(Async, CreationAndAllocationKeepOtherCallsMoving) {
  Communicator comm = connect();
  std::vector<int> values(kAsyncCount, 1);
  Request request = comm.allreduceAsync(values.data(), values.data(), kAsyncCount, Op::sum);
  const auto waitUnlessFirst = [&] {
    if (comm.rank() != 0) {
      request.wait();
    }
  };
  waitUnlessFirst();
  Communicator other = connect();
  request = comm.allreduceAsync(values.data(), values.data(), kAsyncCount, Op::sum);
  waitUnlessFirst();
  other.allocate(1);
  request.wait();
  EXPECT_EQ(values.back(), comm.size() * comm.size());
}

TEST(Async, BlockingCallsAndDestructorsWait) {
  int value = 1;
  Request outlives;
  {
    Communicator comm = connect();
    static_cast<void>(comm.allreduceAsync(&value, &value, 1, Op::sum));
    EXPECT_EQ(value, comm.size());
    const Request pending = comm.allreduceAsync(&value, &value, 1, Op::sum);
    comm.allreduce(&value, &value, 1, Op::max);
    outlives = comm.allreduceAsync(&value, &value, 1, Op::sum);
  }
  EXPECT_TRUE(outlives.test());
  EXPECT_EQ(value, worldSize() * worldSize() * worldSize());
}

TEST(Async, ErrorsArriveThroughTheRequest) {
  Communicator comm = connect();
  float value = 1;
  Request bad = comm.allreduceAsync(nullptr, &value, 1, Op::sum);
  Request good = comm.allreduceAsync(&value, &value, 1, Op::sum);
  good.wait();
  EXPECT_TRUE(refuses({"null"}, [&] { bad.wait(); }));
  EXPECT_EQ(value, static_cast<float>(comm.size()));
}

}  // namespace
}  // namespace allfold::test
