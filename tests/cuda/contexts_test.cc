// Which GPU and context the library uses, and GPUs that cannot run its kernels.
#include <optional>
#include <thread>

#include "../../cuda/support.h"
#include "simulated.h"

namespace allfold::test {
namespace {

CUcontext currentContext() {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  return context;
}

/// Such a thread starts with no context.
template <typename Action>
void onNewThread(Action action) {
  std::thread([&] { EXPECT_NO_THROW(action()); }).join();
}

testing::AssertionResult usedOnly(int gpu) {
  auto uses = std::exchange(controls().uses, {});
  uses[static_cast<size_t>(gpu)] = 0;
  return testing::AssertionResult(uses == decltype(uses){}) << testing::PrintToString(uses);
}

int* intsOf(const DeviceBytes& buffer) {
  return reinterpret_cast<int*>(buffer.data());
}

TEST_F(Simulated, NoThreadOfARankUsesAnotherGpu) {
  for (const bool sharedMemory : {true, false}) {
    std::optional comm(connect({.sharedMemory = sharedMemory}));
    controls().uses = {};
    onNewThread([&] {
      check(cudaSetDevice(1));
      const DeviceBytes data(bytesOf(std::vector(100, 1)));
      Collectives gpu = cuda::on(*comm, nullptr);
      // The runner's thread is the last to hold the first call.
      gpu.allreduceAsync(intsOf(data), intsOf(data), 100, Op::max).wait();
      Request request = gpu.allreduceAsync(intsOf(data), intsOf(data), 100, Op::sum);
      onNewThread([&] {
        request.wait();
        comm.reset();
        request = {};
        EXPECT_EQ(currentContext(), nullptr);
      });
      EXPECT_TRUE(data.peek() == bytesOf(std::vector(100, worldSize())));
    });
    EXPECT_TRUE(usedOnly(1));
  }
}

TEST_F(Simulated, TheProgramsOwnContextIsUsedAndStaysCurrent) {
  const OwnContext context(1);
  CUcontext own = currentContext();
  for (const bool sharedMemory : {true, false}) {
    Communicator comm = connect({.sharedMemory = sharedMemory});
    EXPECT_TRUE(sumsOnes(comm));
  }
  const DeviceBytes data(bytesOf(std::vector(100, 1)));
  cuda::accumulate<int, Op::sum>(intsOf(data), intsOf(data), 100, nullptr);
  check(cudaStreamSynchronize(nullptr));
  EXPECT_TRUE(data.peek() == bytesOf(std::vector(100, 2)));
  EXPECT_EQ(currentContext(), own);
}

TEST_F(Simulated, AThreadWithNoContextUsesThatOfTheStream) {
  const OwnContext context(1);
  Communicator comm = connect();
  const DeviceBytes data(bytesOf(std::vector(100, 1)));
  cudaStream_t stream = newStream();
  controls().uses = {};
  onNewThread([&] {
    cuda::accumulate<int, Op::sum>(intsOf(data), intsOf(data), 100, stream);
    cuda::on(comm, stream).allreduce(intsOf(data), intsOf(data), 100, Op::sum);
    EXPECT_EQ(currentContext(), nullptr);
  });
  EXPECT_TRUE(usedOnly(1));
  EXPECT_TRUE(data.peek() == bytesOf(std::vector(100, 2 * comm.size())));
  check(cudaStreamDestroy(stream));
}

TEST_F(Simulated, ACommunicatorKeepsToItsFirstGpu) {
  Communicator comm = connect();
  EXPECT_TRUE(sumsOnes(comm));
  {
    const OwnContext context(1);
    CUcontext own = currentContext();
    EXPECT_TRUE(refuses({"GPU is 1", "on GPU 0"}, [&] { return sumsOnes(comm); }));
    EXPECT_EQ(currentContext(), own);
  }
  EXPECT_TRUE(sumsOnes(comm));
}

TEST_F(Simulated, ACommunicatorMayOutliveItsContext) {
  Communicator comm = connect();
  {
    const OwnContext context;
    EXPECT_TRUE(sumsOnes(comm));
  }
  const OwnContext sameHandle;
  EXPECT_TRUE(refuses({"context"}, [&] { return sumsOnes(comm); }));
  EXPECT_TRUE(works(comm));
}

TEST_F(Simulated, AskingWhetherKernelsRunUsesOnlyThatGpu) {
  controls().uses = {};
  onNewThread([] {
    for (const int gpu : {1, simulator::kOldGpu, simulator::kGpuNewerThanDriver}) {
      EXPECT_EQ(detail::kernelsRunOn(gpu), gpu == 1);
      EXPECT_TRUE(usedOnly(gpu));
    }
    EXPECT_FALSE(detail::kernelsRunOn(-1));
    EXPECT_FALSE(detail::kernelsRunOn(simulator::kGpus));
    EXPECT_EQ(currentContext(), nullptr);
    EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  });
  const OwnContext context(1);
  CUcontext own = currentContext();
  EXPECT_TRUE(detail::kernelsRunOn(0) && detail::kernelsRunOn(1));
  EXPECT_EQ(currentContext(), own);
}

TEST_F(Simulated, IfOneRankCannotRunKernelsAllStage) {
  const OwnContext context(worldRank() == 0 ? simulator::kOldGpu : 0);
  Communicator comm = connect();
  EXPECT_TRUE(sumsOnes(comm));
  EXPECT_TRUE(staged);
}

TEST_F(Simulated, WhatNeedsAKernelSaysWhyItCannotRun) {
  Communicator healthy = connect();
  for (const int gpu : {simulator::kOldGpu, simulator::kGpuNewerThanDriver}) {
    const OwnContext context(gpu);
    const DeviceBytes data{Bytes(400)};
    EXPECT_TRUE(fails(ErrorCode::system, {"no code for the GPU"}, [&] {
      cuda::accumulate<int, Op::sum>(intsOf(data), intsOf(data), 100, nullptr);
    }));
    Communicator comm = connect({.sharedMemory = false});
    healthy.barrier();  // Or a rank that is still connecting would hear of the failure there.
    const View<int> everyOther(intsOf(data), {50}, {2});
    EXPECT_TRUE(fails(ErrorCode::system, {"no code for the GPU"}, [&] {
      cuda::on(comm, nullptr).allreduce(everyOther, everyOther, {DataType::int32, Op::sum});
    }));
  }
}

}  // namespace
}  // namespace allfold::test
