// Communicators that fail in calls on the GPU.
#include <optional>

#include "comm/adapter.h"
#include "simulated.h"
#include "support/allocations.h"
#include "support/reducers.h"

namespace allfold::test {
namespace {

using namespace std::chrono_literals;

constexpr Reduction kSum{DataType::int32, Op::sum};

template <typename Action>
bool succeeds(Action action) try {
  action();
  return true;
} catch (const Error&) {
  return false;
}

TEST_F(Simulated, AFailedCommunicatorLeavesItsMemoryToTheNextWithoutWaiting) {
  const OwnContext context;
  const DeviceBytes data{Bytes(400)};
  Communicator observer = connect();
  for (const bool sharedMemory : {true, false}) {
    for (int round = 0; round < 2; ++round) {
      std::optional comm(connect({.sharedMemory = sharedMemory}));
      const auto sum = [&] {
        cuda::on(*comm, nullptr).allreduce(data.data(), data.data(), 100, kSum);
      };
      controls() = {};
      sum();
      observer.barrier();
      comm->abort();
      EXPECT_TRUE(fails(ErrorCode::aborted, {}, sum));
      comm.reset();
      EXPECT_EQ(controls().blockingCalls, 0U);
      EXPECT_TRUE(round == 0 || controls().allocations == 0);
    }
  }
}

TEST_F(Simulated, AGpuThatHangsHoldsUpNeitherAbortNorTheDestructor) {
  const OwnContext context;
  const DeviceBytes data{Bytes(400)};
  const Options apart{.sharedMemory = false};
  std::optional comm(connect(apart));
  Communicator next = connect(apart);
  const Reduction& onHost = wideMean();  // It is staged even on one rank.
  controls() = {.stalled = true, .beforeCopy = [&] { comm->abort(); }};
  EXPECT_TRUE(fails(ErrorCode::aborted, {"keep the call's buffers"}, [&] {
    cuda::on(*comm, nullptr).allreduce(data.data(), data.data(), 100, onHost);
  }));
  comm.reset();
  EXPECT_EQ(controls().blockingCalls, 0U);

  cuda::on(next, nullptr).barrier();
  controls() = {};
  cuda::on(next, nullptr).allreduce(data.data(), data.data(), 100, onHost);
  EXPECT_EQ(controls().allocations, 1U) << "memory that a copy may still write is not used again";
}

// Otherwise it could return what that rank's next communicator has put in the workspace.
TEST_F(Simulated, ACallFailsIfARankGaveUpWhileItsMemoryWasRead) {
  ALLFOLD_NEED_RANKS(2);
  Communicator observer = connect();
  Communicator comm = connect();
  if (!onOneHost(comm)) {
    GTEST_SKIP() << "it takes one host";
  }
  EXPECT_TRUE(sumsOnes(comm));
  const DeviceBytes data{Bytes(400 * static_cast<size_t>(comm.size()))};
  int copies = 0;
  if (comm.rank() == 0) {
    controls().beforeCopy = [&] {
      if (++copies == 2) {  // The first packs its own input.
        observer.barrier();
      }
    };
  } else {
    detail::Adapter::setTimeout(comm, 200ms);
  }
  EXPECT_FALSE(succeeds([&] {
    cuda::on(comm, nullptr)
        .allgather(data.data() + ptrdiff_t{400} * comm.rank(), data.data(), 100, DataType::int32);
  }));
  controls() = {};
  if (copies < 2) {
    observer.barrier();
  }
}

// Rank 0's allocations fail, each in turn, in a communicator's first call. Destructors get none.
void failEachAllocation(const Reduction& average, bool async, bool forGood) {
  spareWhile(simulator::isInCall);
  Communicator observer = connect();
  const Bytes ones = bytesOf(std::vector(10, bfloat16(1)));
  const Bytes hundreds = bytesOf(std::vector(10, bfloat16(100)));
  bool struck = true;
  for (long position = 0; struck; ++position) {
    std::optional comm(connect());
    const DeviceBytes first(ones);
    const DeviceBytes second(hundreds);
    const auto averages = [&](const DeviceBytes& data) {
      return succeeds([&] {
        Collectives gpu = cuda::on(*comm, nullptr);
        async ? gpu.allreduceAsync(data.data(), data.data(), 10, average).wait()
              : gpu.allreduce(data.data(), data.data(), 10, average);
      });
    };
    spareOtherThreads();
    std::optional<FailingAllocation> failing;
    if (worldRank() == 0) {
      failing.emplace(position, forGood);
    }
    const bool firstWorked = averages(first);
    failing.reset();
    struck = FailingAllocation::happened();
    const bool secondWorked = averages(second);
    failing.emplace(0, true);
    comm.reset();
    failing.reset();

    EXPECT_TRUE(!firstWorked || first.peek() == ones) << position;
    EXPECT_TRUE(!secondWorked || second.peek() == hundreds) << position;
    observer.broadcast(&struck, 1, 0);
    EXPECT_TRUE(struck || (position > 0 && firstWorked && secondWorked));
  }
}

using OutOfMemory = Simulated;

TEST_F(OutOfMemory, NoRankFallsACallBehind) {
  // The second has no kernel, so it is staged.
  for (const Reduction& average : {Reduction(DataType::bfloat16, Op::avg), wideMean()}) {
    for (const bool async : {false, true}) {
      failEachAllocation(average, async, false);
      failEachAllocation(average, async, true);
    }
  }
}

TEST_F(OutOfMemory, AFoldOfViewsThrowsAnError) {
  const DeviceBytes data{Bytes(400)};
  const View<int> view(reinterpret_cast<int*>(data.data()), {50}, {2});
  const std::array sources{View<const void>(view)};
  spareOtherThreads();
  EXPECT_TRUE(fails(ErrorCode::system, {"out of memory"}, [&] {
    const FailingAllocation failing(0, false);
    cuda::fold(view, sources, kSum, nullptr);
  }));
}

}  // namespace
}  // namespace allfold::test
