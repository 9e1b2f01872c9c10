// A communicator's calls on GPU buffers. All ranks use the same GPU.
#include <numeric>
#include <thread>

#include "../../cuda/support.h"
#include "gpu.h"
#include "ranks/world.h"
#include "reducers.h"
#include "support/reducers.h"

namespace allfold::test {
namespace {

using GpuCollectives = OnGpu;

constexpr Pair kPair{DataType::bfloat16, Op::sum};

/// Through the peers' memory where they share a host, and through pinned memory.
template <typename Check>
void onEveryRoute(Check check) {
  for (const auto& [name, options] : placements()) {
    if (name == "as they are" || name == "apart" || name == "in pairs") {
      SCOPED_TRACE(name);
      Communicator comm = connect(options);
      check(cuda::on(comm, stream()));
    }
  }
}

Bytes repeated(const Bytes& period, size_t bytes) {
  Bytes values;
  while (values.size() < bytes) {
    values.insert(values.end(), period.begin(), period.end());
  }
  values.resize(bytes);
  return values;
}

testing::AssertionResult allreducesOnGpu(Collectives gpu, Pair pair, size_t count, bool inPlace) {
  const auto inputs = inputsOf(pair.type, std::min<size_t>(count, 1009));
  const size_t bytes = count * sizeOf(pair.type);
  const Bytes original = repeated(own(inputs), bytes);
  const DeviceBytes in(original);
  const DeviceBytes apart(Bytes(inPlace ? 0 : bytes), sizeOf(pair.type));
  const DeviceBytes& out = inPlace ? in : apart;
  gpu.allreduce(in.data(), out.data(), count, pair.on(worldRank()));
  if (!inPlace && in.peek() != original) {
    return testing::AssertionFailure() << "the input changed";
  }
  return sameValues(pair.type, out.peek().data(), repeated(expectedFold(pair, inputs), bytes))
         << " on rank " << worldRank() << " in " << pair << " of " << count;
}

TEST_F(GpuCollectives, EveryTypeAndOperation) {
  onEveryRoute([](Collectives gpu) {
    for (const Pair pair : allPairs()) {
      EXPECT_TRUE(allreducesOnGpu(gpu, pair, 301, pair.op == Op::sum));
    }
  });
}

TEST_F(GpuCollectives, FromNothingToSeveralChunksAndSegments) {
  onEveryRoute([](Collectives gpu) {
    for (const size_t count : {0, 1, 2, 70'001, 4'500'001}) {
      EXPECT_TRUE(allreducesOnGpu(gpu, {DataType::float64, Op::sum}, count, count % 3 != 0));
    }
  });
}

TEST_F(GpuCollectives, ReduceScatterThenAllgatherIsAllreduce) {
  onEveryRoute([](Collectives gpu) {
    for (const size_t block : {1, 333, 400'001}) {
      const size_t bytes = 2 * block * static_cast<size_t>(gpu.size());
      const auto inputs = inputsOf(kPair.type, 1009);
      const Bytes expected = repeated(expectedFold(kPair, inputs), bytes);
      const DeviceBytes whole(repeated(own(inputs), bytes));
      const DeviceBytes part{Bytes(2 * block)};
      const DeviceBytes gathered{Bytes(bytes)};
      gpu.reduceScatter(whole.data(), part.data(), block, kPair.on(0));
      gpu.allgather(part.data(), gathered.data(), block, kPair.type);
      EXPECT_TRUE(sameValues(kPair.type, gathered.peek().data(), expected));

      std::byte* inPlace = whole.data() + 2 * block * static_cast<size_t>(gpu.rank());
      gpu.reduceScatter(whole.data(), inPlace, block, kPair.on(0));
      gpu.allgather(inPlace, whole.data(), block, kPair.type);
      EXPECT_TRUE(sameValues(kPair.type, whole.peek().data(), expected));
    }
  });
}

TEST_F(GpuCollectives, ReduceThenBroadcastIsAllreduce) {
  onEveryRoute([](Collectives gpu) {
    for (const size_t count : {1, 1009, 700'001}) {
      const int root = static_cast<int>(count) % gpu.size();
      const auto inputs = inputsOf(kPair.type, 1009);
      const Bytes original = repeated(own(inputs), 2 * count);
      const DeviceBytes data(original);
      gpu.reduce(data.data(), data.data(), count, kPair.on(0), root);
      EXPECT_TRUE(gpu.rank() == root || data.peek() == original);
      gpu.broadcast(data.data(), count, kPair.type, root);
      gpu.barrier();
      EXPECT_TRUE(sameValues(kPair.type, data.peek().data(),
                             repeated(expectedFold(kPair, inputs), 2 * count)));
    }
  });
}

TEST_F(GpuCollectives, AlltoallGatherAndScatter) {
  onEveryRoute([](Collectives gpu) {
    const auto size = static_cast<size_t>(gpu.size());
    const auto self = static_cast<size_t>(gpu.rank());
    for (const size_t block : {1, 333, 400'001}) {
      std::vector<int> given(block * size);
      std::vector<int> got(given.size());
      for (size_t i = 0; i < given.size(); ++i) {
        given[i] = static_cast<int>(i * size + self);
        got[i] = static_cast<int>((self * block + i % block) * size + i / block);
      }
      const DeviceBytes in(bytesOf(given));
      const DeviceBytes out{Bytes(4 * given.size())};
      const DeviceBytes part{Bytes(4 * block)};
      gpu.alltoall(in.data(), out.data(), block, DataType::int32);
      EXPECT_TRUE(out.peek() == bytesOf(got));

      // The root's blocks go out, and come back over its other buffer.
      const int root = static_cast<int>(block % size);
      const bool isRoot = gpu.rank() == root;
      gpu.scatter(isRoot ? in.data() : nullptr, part.data(), block, DataType::int32, root);
      gpu.gather(part.data(), out.data(), block, DataType::int32, root);
      EXPECT_TRUE(out.peek() == bytesOf(isRoot ? given : got));

      gpu.alltoall(in.data(), in.data(), block, DataType::int32);
      EXPECT_TRUE(in.peek() == bytesOf(got));
      EXPECT_TRUE(refuses({"count for each rank", "host memory"}, [&] {
        gpu.allgatherv(part.data(), out.data(), std::vector(size, block), DataType::int32);
      }));
    }
  });
}

TEST_F(GpuCollectives, ViewsAndFusedBuffers) {
  onEveryRoute([](Collectives gpu) {
    std::vector<int> values(600'000);
    std::iota(values.begin(), values.end(), 0);
    const DeviceBytes data(bytesOf(values));
    int* first = reinterpret_cast<int*>(data.data());
    const View<int> someColumns(first + 1, {100'000, 4}, {6, 1});
    gpu.allreduce(someColumns, someColumns, {DataType::int32, Op::sum});
    const std::array<Buffer, 3> buffers{
        {{first + 6, first + 6, 1}, {nullptr, nullptr, 0}, {first + 11, first + 17, 2}}};
    gpu.allreduce(buffers, {DataType::int32, Op::sum});

    for (size_t i = 0; i < values.size(); ++i) {
      values[i] *= (i % 6 >= 1 && i % 6 <= 4) || i == 6 ? gpu.size() : 1;
    }
    values[17] = 11 * gpu.size();
    values[18] = 12 * gpu.size();
    EXPECT_TRUE(data.peek() == bytesOf(values));
  });
}

TEST_F(GpuCollectives, CustomReducersWithAndWithoutAKernel) {
  onEveryRoute([](Collectives gpu) {
    const DeviceBytes maps(bytesOf(mapsOf(gpu.rank(), 5003)));
    gpu.allreduce(maps.data(), maps.data(), 5003, composeOnGpu());
    EXPECT_TRUE(maps.peek() == bytesOf(composedMaps(gpu.size(), 5003)));

    const auto inputs = inputsOf(DataType::bfloat16, 777);
    for (const Reduction& mean : {meanOnGpu(), wideMean()}) {
      const DeviceBytes data(own(inputs));
      gpu.allreduce(data.data(), data.data(), 777, mean);
      EXPECT_TRUE(sameValues(DataType::bfloat16, data.peek().data(),
                             expectedFold({DataType::bfloat16, Op::avg}, inputs)));
    }
  });
}

TEST_F(GpuCollectives, ACallStartsAfterTheWorkInItsStream) {
  onEveryRoute([](Collectives gpu) {
    const DeviceBytes ones(bytesOf(std::vector(5000, 1)));
    const DeviceBytes first(bytesOf(std::vector(5000, -1)));
    const DeviceBytes second(bytesOf(std::vector(5000, -1)));
    const auto fillLate = [&](const DeviceBytes& buffer) {
      const auto pause = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
      check(cudaLaunchHostFunc(stream(), pause, nullptr));
      check(cudaMemcpyAsync(buffer.data(), ones.data(), 20'000, cudaMemcpyDefault, stream()));
      return reinterpret_cast<int*>(buffer.data());
    };
    int* data = fillLate(first);
    Request request = gpu.allreduceAsync(data, data, 5000, Op::sum);
    data = fillLate(second);
    gpu.allreduce(data, data, 5000, Op::sum);
    request.wait();
    EXPECT_TRUE(first.peek() == bytesOf(std::vector(5000, gpu.size())));
    EXPECT_TRUE(second.peek() == first.peek());
  });
}

TEST_F(GpuCollectives, SendAndReceiveRefuseGpuMemory) {
  Communicator comm = connect();
  if (comm.size() == 1) {
    GTEST_SKIP() << "it needs a peer";
  }
  const DeviceBytes device(Bytes(400, std::byte{1}));
  const int peer = (comm.rank() + 1) % comm.size();
  EXPECT_TRUE(
      refuses({"GPU memory"}, [&] { comm.send(device.data(), 100, DataType::int32, peer); }));
  EXPECT_TRUE(
      refuses({"GPU memory"}, [&] { comm.receive(device.data(), 100, DataType::int32, peer); }));
}

TEST_F(GpuCollectives, TheWrongKindOfMemoryIsAnErrorOnEveryRank) {
  Communicator comm = connect();
  Collectives gpu = cuda::on(comm, stream());
  Bytes host(400, std::byte{1});
  const DeviceBytes device(host);
  const auto allreduce = [&](Collectives& calls, std::byte* data) {
    return [&calls, data] { calls.allreduce(data, data, 100, {DataType::int32, Op::sum}); };
  };
  const bool odd = comm.rank() == 0;
  EXPECT_TRUE(
      refuses({"rank 0", "host memory"}, allreduce(gpu, odd ? host.data() : device.data())));
  EXPECT_TRUE(
      refuses({"rank 0", "GPU memory"}, allreduce(comm, odd ? device.data() : host.data())));
  if (comm.size() > 1) {
    EXPECT_TRUE(fails(ErrorCode::mismatch, {"kind of memory"},
                      odd ? allreduce(gpu, device.data()) : allreduce(comm, host.data())));
  }
  EXPECT_TRUE(device.peek() == host);
  EXPECT_TRUE(allreducesOnGpu(gpu, kPair, 100, true));
}

TEST_F(GpuCollectives, RanksThatDisagreeWriteNothing) {
  ALLFOLD_NEED_RANKS(2);
  onEveryRoute([](Collectives gpu) {
    const Bytes original = repeated(randomValues(kPair.type, 1009, 1), 6'000'000);
    const DeviceBytes data(original);
    EXPECT_TRUE(fails(ErrorCode::mismatch, {"count"}, [&] {
      gpu.allreduce(data.data(), data.data(), gpu.rank() == 0 ? 3'000'000 : 0, kPair.on(0));
    }));
    EXPECT_TRUE(data.read() == original);
    EXPECT_TRUE(allreducesOnGpu(gpu, kPair, 100, true));
  });
}

TEST_F(GpuCollectives, AGraphCannotCaptureOne) {
  Communicator comm = connect();
  const DeviceBytes data{Bytes(4)};
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal));
  EXPECT_TRUE(refuses({"captured"}, [&] {
    cuda::on(comm, stream()).allreduce(data.data(), data.data(), 2, kPair.on(0));
  }));
  check(cudaStreamEndCapture(stream(), &graph));
  check(cudaGraphDestroy(graph));
}

TEST(WithoutAGpu, EveryCallSaysSo) {
  if (hasGpu()) {
    GTEST_SKIP() << "this machine has a GPU";
  }
  Communicator comm = connect();
  float value = 1;
  EXPECT_FALSE(detail::kernelsRunOn(0));
  EXPECT_TRUE(fails(ErrorCode::system, {"no GPU"},
                    [&] { cuda::accumulate<float, Op::sum>(&value, &value, 1, nullptr); }));
  EXPECT_TRUE(
      refuses({"no GPU"}, [&] { cuda::on(comm, nullptr).allreduce(&value, &value, 1, Op::sum); }));
  EXPECT_TRUE(works(comm));
}

// The owner of a slice adds its own host's values as they are. With those of one rank alone, and
// bfloat16, the result is the same whoever that is.
TEST_F(GpuCollectives, AreCompressedBetweenHostsInEveryChunk) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect({.sharedMemory = false, .compression = Compression::bfloat16});
  std::vector<float> values(524'291);  // The last chunk is short.
  std::iota(values.begin(), values.end(), 0.0F);
  const auto bytes = std::as_bytes(std::span(values));
  const DeviceBytes data(worldRank() == 0 ? Bytes(bytes.begin(), bytes.end())
                                          : Bytes(bytes.size()));
  cuda::on(comm, stream())
      .allreduce(data.data(), data.data(), values.size(), {DataType::float32, Op::sum});
  std::ranges::transform(values, values.begin(),
                         [](float value) { return float{bfloat16(value)}; });
  EXPECT_TRUE(sameValues(DataType::float32, data.peek().data(), Bytes(bytes.begin(), bytes.end())));
}

}  // namespace
}  // namespace allfold::test
