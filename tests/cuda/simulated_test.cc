// What only the simulator can bring about, or see.
#include "simulated.h"

#include <allfold/custom.h>

#include <cstdlib>
#include <numeric>

namespace allfold::test {
namespace {

TEST_F(Simulated, AFoldNeitherWaitsNorAllocates) {
  const DeviceBytes data(bytesOf(std::vector(100, 1)));
  auto* values = reinterpret_cast<int*>(data.data());
  const size_t allocations = controls().allocations;
  cuda::accumulate<int, Op::sum>(values, values, 100, stream());
  EXPECT_EQ(controls().allocations, allocations);
  EXPECT_TRUE(data.peek() == bytesOf(std::vector(100, 1)));
  EXPECT_TRUE(data.read() == bytesOf(std::vector(100, 2)));
}

TEST_F(Simulated, AGridSmallerThanTheWorkGoesRound) {
  controls().blocksAtMost = 3;
  for (const size_t sources : {2, 5, 9}) {
    const DeviceBytes in(bytesOf(std::vector(30'001, 1)), 4);
    const DeviceBytes out(Bytes(4 * size_t{30'001}), 4);
    cuda::fold(out.data(), std::vector<const void*>(sources, in.data()), 30'001,
               {DataType::int32, Op::sum}, stream());
    EXPECT_TRUE(out.read() == bytesOf(std::vector(30'001, static_cast<int>(sources))));
  }
}

TEST_F(Simulated, OneHostReadsPeersMemoryAndOpensEachHandleOnce) {
  Communicator comm = connect();
  if (!onOneHost(comm)) {
    GTEST_SKIP() << "it takes one host";
  }
  for (int call = 0; call < 3; ++call) {
    EXPECT_TRUE(sumsOnes(comm));
    EXPECT_FALSE(staged);
  }
  EXPECT_LT(controls().handlesOpened, static_cast<size_t>(comm.size()));
}

TEST_F(Simulated, IfIpcIsFaultyOnOneRankAllStage) {
  ALLFOLD_NEED_RANKS(2);
  using enum simulator::Ipc;
  for (const auto fault : {refused, unmapped, otherMemory, firstMiBOnly, otherMemoryInKernels}) {
    SCOPED_TRACE(static_cast<int>(fault));
    const OwnContext context;
    controls().ipc = worldRank() == 1 ? fault : works;
    Communicator comm = connect();
    EXPECT_TRUE(sumsOnes(comm));
    EXPECT_TRUE(staged);
    const size_t allocations = controls().allocations;
    EXPECT_TRUE(sumsOnes(comm));
    EXPECT_EQ(controls().allocations, allocations + 1) << "only the test's own buffer";
  }
}

TEST_F(Simulated, IfIpcIsOffOnOneRankAllStage) {
  const OwnContext context;
  setenv("ALLFOLD_CUDA_IPC", worldRank() == 0 ? "0" : "1", 1);
  Communicator comm = connect();
  unsetenv("ALLFOLD_CUDA_IPC");
  EXPECT_TRUE(sumsOnes(comm));
  EXPECT_TRUE(staged);
  EXPECT_EQ(controls().handlesOpened, 0U);
}

TEST_F(Simulated, TheLargestElementIsStagedWithinTheLimit) {
  using Page = std::array<uint8_t, Reduction::kMaxElementSize>;
  static_assert(!detail::Storable<std::array<uint8_t, sizeof(Page) + 1>>);
  static const Reduction last = registerReducer<Page>(
      "last page", Commutes::no, [](const Page& /*a*/, const Page& b) { return b; });
  const auto pagesOf = [](int rank) {
    return Bytes(300 * sizeof(Page), static_cast<std::byte>(rank));
  };
  const OwnContext context;
  Communicator comm = connect();
  const DeviceBytes data(pagesOf(comm.rank()));
  controls().bytesAllocated = 0;
  cuda::on(comm, nullptr).allreduce(data.data(), data.data(), 300, last);
  EXPECT_LE(controls().bytesAllocated, 24U << 20);
  EXPECT_TRUE(data.peek() == pagesOf(comm.size() - 1));
}

TEST_F(Simulated, WorkThatRunsAtOnceOverwritesNothingInUse) {
  controls().eager = true;
  for (const bool sharedMemory : {true, false}) {
    Communicator comm = connect({.sharedMemory = sharedMemory});
    std::vector<int64_t> values(4'300'000);
    std::iota(values.begin(), values.end(), 0);
    const DeviceBytes data(bytesOf(values));
    cuda::on(comm, stream())
        .allreduce(data.data(), data.data(), values.size(), {DataType::int64, Op::sum});
    std::ranges::for_each(values, [&](int64_t& value) { value *= comm.size(); });
    EXPECT_TRUE(data.peek() == bytesOf(values));
  }
}

TEST_F(Simulated, ACaptureOnAnotherStreamDoesNotDisturbACall) {
  Communicator comm = connect();
  const DeviceBytes data(bytesOf(std::vector(100, 1)));
  cudaStream_t other = nullptr;
  cudaGraph_t graph = nullptr;
  check(cudaStreamCreateWithPriority(&other, cudaStreamNonBlocking, 0));
  check(cudaStreamBeginCapture(other, cudaStreamCaptureModeGlobal));
  EXPECT_NO_THROW(cuda::on(comm, stream())
                      .allreduceAsync(data.data(), data.data(), 100, {DataType::int32, Op::sum})
                      .wait());
  check(cudaStreamEndCapture(other, &graph));
  check(cudaGraphDestroy(graph));
  check(cudaStreamDestroy(other));
  EXPECT_TRUE(data.peek() == bytesOf(std::vector(100, comm.size())));
}

// Rank 0's calls of CUDA fail, each in turn, until a collective makes too few to reach the failure.
TEST_F(Simulated, NoFailureOfCudaGoesUnnoticed) {
  Communicator observer = connect();
  for (const bool sharedMemory : {true, false}) {
    int errors = 0;
    bool reached = true;
    for (long position = 0; reached; ++position) {
      Communicator comm = connect({.sharedMemory = sharedMemory});
      const DeviceBytes data(bytesOf(std::vector(100, 1)));
      cuda::on(comm, stream()).allreduce(data.data(), data.data(), 1, {DataType::int32, Op::max});
      observer.barrier();  // Or the failure could reach a rank that is still in that call.
      controls().callsUntilFailure = comm.rank() == 0 ? position : -1;
      std::string message;
      try {
        cuda::on(comm, stream())
            .allreduce(data.data(), data.data(), 100, {DataType::int32, Op::sum});
      } catch (const Error& error) {
        message = error.what();
        ++errors;
      }
      reached = comm.rank() == 0 && std::exchange(controls().callsUntilFailure, -1) < 0;
      EXPECT_TRUE(!reached || message.find("simulated failure") != std::string::npos) << message;
      EXPECT_TRUE(!message.empty() || data.peek() == bytesOf(std::vector(100, comm.size())));
      EXPECT_EQ(cudaGetLastError(), cudaSuccess);
      observer.broadcast(&reached, 1, 0);
    }
    EXPECT_GT(errors, 5);
  }
}

}  // namespace
}  // namespace allfold::test
