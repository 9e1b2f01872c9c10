// The kernels.
#include <allfold/reduce.h>

#include <cfenv>
#include <numeric>

#include "../../cuda/support.h"
#include "gpu.h"
#include "reducers.h"
#include "support/reducers.h"
#include "support/views.h"

namespace allfold::test {
namespace {

using Kernels = OnGpu;

constexpr Pair kFloatSum{DataType::float32, Op::sum};

/// Buffer i starts `offset` + i * `skew` bytes into its allocation.
struct Place {
  size_t offset = 0;
  size_t skew = 0;
};

Bytes foldOnGpu(const Reduction& reduction, const std::vector<Bytes>& inputs, Place place = {},
                bool inPlace = false) {
  std::vector<DeviceBytes> buffers;
  std::vector<const void*> sources;
  for (const Bytes& input : inputs) {
    const size_t offset = place.offset + place.skew * buffers.size();
    sources.push_back(buffers.emplace_back(input, offset).data());
  }
  if (!inPlace) {
    buffers.emplace_back(Bytes(inputs[0].size()), place.offset);
  }
  cuda::fold(buffers.back().data(), sources, inputs[0].size() / reduction.elementSize(), reduction,
             stream());
  return buffers.back().read();
}

std::vector<Bytes> randomSources(DataType type, size_t sources, size_t count) {
  std::vector<Bytes> inputs(sources);
  for (size_t i = 0; i < sources; ++i) {
    inputs[i] = randomValues(type, count, count * 100 + i);
  }
  return inputs;
}

testing::AssertionResult folds(Pair pair, size_t sources, size_t count, Place place = {}) {
  const auto inputs = randomSources(pair.type, sources, count);
  const Bytes result = foldOnGpu(pair.on(0), inputs, place, count % 2 == 1);
  return sameValues(pair.type, result.data(), expectedFold(pair, inputs, true))
         << " in " << pair << ", " << sources << " sources of " << count << " from offset "
         << place.offset << " by " << place.skew;
}

TEST_F(Kernels, EveryTypeAndOperationInEveryKernel) {
  for (const Pair pair : allPairs()) {
    const size_t size = sizeOf(pair.type);
    EXPECT_TRUE(folds(pair, 2, 9001 / size, {size}));
    EXPECT_TRUE(folds(pair, 7, 4200 / size, {size}));
    EXPECT_TRUE(folds(pair, 3, 300, {0, 1}));
    EXPECT_TRUE(folds(pair, 1, 50));
  }
}

TEST_F(Kernels, EveryNumberOfSources) {
  for (size_t sources = 1; sources <= cuda::kMaxSources; ++sources) {
    EXPECT_TRUE(folds(kFloatSum, sources, 70));
    EXPECT_TRUE(folds({DataType::bfloat16, Op::avg}, sources, 33));
  }
}

TEST_F(Kernels, EveryHeadAndTail) {
  for (const DataType type : {DataType::uint8, DataType::float16, DataType::float64}) {
    for (size_t offset = 0; offset <= 16; ++offset) {
      for (const size_t count : {0, 1, 2, 7, 15, 16, 17, 31, 32, 47, 4096, 8193}) {
        EXPECT_TRUE(folds({type, Op::sum}, 2 + offset % 2, count, {offset}));
      }
    }
  }
}

// These have packed instructions of their own.
TEST_F(Kernels, EverySixteenBitValue) {
  std::vector<uint16_t> all(65536);
  std::iota(all.begin(), all.end(), 0);
  for (const DataType type : {DataType::float16, DataType::bfloat16}) {
    const std::vector<Bytes> inputs{bytesOf(all), randomValues(type, all.size(), 5)};
    for (const Pair pair : {Pair{type, Op::sum}, {type, Op::product}}) {
      EXPECT_TRUE(
          sameValues(type, foldOnGpu(pair.on(0), inputs).data(), expectedFold(pair, inputs, true)));
    }
  }
}

TEST_F(Kernels, EveryPairOfFloat8Values) {
  std::vector<Bytes> inputs(2);
  for (int i = 0; i < 65536; ++i) {
    inputs[0].push_back(static_cast<std::byte>(i >> 8));
    inputs[1].push_back(static_cast<std::byte>(i));
  }
  for (const DataType type : {DataType::float8_e4m3fn, DataType::float8_e5m2}) {
    EXPECT_TRUE(sameValues(type, foldOnGpu({type, Op::sum}, inputs).data(),
                           expectedFold({type, Op::sum}, inputs, true)));
  }
}

TEST_F(Kernels, TheHostsRoundingModeDoesNotReachTheFactor) {
  const auto inputs = randomSources(DataType::float32, 2, 100);
  const Reduction third(DataType::float32, Op::scaledSum, 1.0 / 3);
  const DeviceBytes a(inputs[0]);
  const DeviceBytes b(inputs[1]);
  std::fesetround(FE_TOWARDZERO);
  cuda::fold(a.data(), std::array<const void*, 2>{a.data(), b.data()}, 100, third, stream());
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(sameValues(DataType::float32, a.read().data(), foldOnGpu(third, inputs)));
}

TEST_F(Kernels, StridedViews) {
  constexpr size_t kRoom = 8000;
  constexpr ptrdiff_t kMiddle = 4000;
  using Sizes = std::vector<size_t>;
  using Strides = std::vector<ptrdiff_t>;
  const std::vector<Shape> shapes{
      {Sizes{1200}, Strides{1}},
      {Sizes{1200}, Strides{-3}},
      {Sizes{30, 40}, Strides{1, 30}},
      {Sizes{5, 12, 20}, Strides{-700, 50, 1}},
      {Sizes{2, 2, 2, 2, 3, 5, 5}, Strides{1, 2000, 4, 900, 290, 57, 9}}};
  const auto view = [](const DeviceBytes& buffer, const Shape& shape) {
    return View<void>(buffer.data() + kMiddle * 2, std::span(shape.sizes).first(shape.dimensions),
                      std::span(shape.strides).first(shape.dimensions));
  };
  const auto room = randomSources(DataType::float16, shapes.size() + 1, kRoom);
  std::vector<DeviceBytes> buffers;
  std::vector<View<const void>> sources;
  std::vector<Bytes> packed(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    sources.emplace_back(view(buffers.emplace_back(room[i]), shapes[i]));
    for (const ptrdiff_t offset : offsetsOf(shapes[i])) {
      std::copy_n(room[i].begin() + 2 * (kMiddle + offset), 2, std::back_inserter(packed[i]));
    }
  }
  const Bytes sums = expectedFold({DataType::float16, Op::sum}, packed);
  for (const Shape& shape : shapes) {
    const DeviceBytes out(room.back());
    cuda::fold(view(out, shape), sources, {DataType::float16, Op::sum}, stream());
    Bytes expected = room.back();
    ptrdiff_t next = 0;
    for (const ptrdiff_t offset : offsetsOf(shape)) {
      std::copy_n(sums.begin() + 2 * next++, 2, expected.begin() + 2 * (kMiddle + offset));
    }
    EXPECT_TRUE(sameValues(DataType::float16, out.read().data(), expected));
  }
}

TEST_F(Kernels, OneRegistrationServesTheHostAndTheGpu) {
  for (const int size : {1, 2, 6, 13}) {
    std::vector<Bytes> maps;
    std::vector<const void*> onHost;
    for (int rank = 0; rank < size; ++rank) {
      onHost.push_back(maps.emplace_back(bytesOf(mapsOf(rank, 999))).data());
    }
    const Bytes expected = bytesOf(composedMaps(size, 999));
    EXPECT_TRUE(foldOnGpu(composeOnGpu(), maps) == expected);
    Bytes out(expected.size());
    fold(out.data(), onHost, 999, composeOnGpu());
    EXPECT_TRUE(out == expected);

    const auto halves = randomSources(DataType::bfloat16, static_cast<size_t>(size), 1001);
    EXPECT_TRUE(sameValues(DataType::bfloat16, foldOnGpu(meanOnGpu(), halves).data(),
                           expectedFold({DataType::bfloat16, Op::avg}, halves)));
  }
  const Bytes values = bytesOf(std::vector<uint32_t>(9, 700));
  EXPECT_TRUE(foldOnGpu(modularSumOnGpu(), {values, values}) ==
              bytesOf(std::vector<uint32_t>(9, 400)));
}

TEST_F(Kernels, InTheFormOfGloosDeviceFunctions) {
  const DeviceBytes a(bytesOf(std::vector{1.F, 2.F}));
  const DeviceBytes b(bytesOf(std::vector{3.F, -4.F}));
  void (*function)(float*, const float*, size_t, cudaStream_t) = cuda::accumulate<float, Op::max>;
  function(reinterpret_cast<float*>(a.data()), reinterpret_cast<float*>(b.data()), 2, stream());
  EXPECT_TRUE(a.read() == bytesOf(std::vector{3.F, 2.F}));

  const DeviceBytes first(bytesOf(mapsOf(0, 5)));
  const DeviceBytes second(bytesOf(mapsOf(1, 5)));
  composeAsForGloo(reinterpret_cast<Affine*>(first.data()),
                   reinterpret_cast<Affine*>(second.data()), 5, stream());
  EXPECT_TRUE(first.read() == bytesOf(composedMaps(2, 5)));
}

TEST_F(Kernels, AGraphCanCaptureAFold) {
  const DeviceBytes total(bytesOf(std::vector(1000, 1)));
  const DeviceBytes step(bytesOf(std::vector(1000, 10)));
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal));
  cuda::accumulate<int, Op::sum>(reinterpret_cast<int*>(total.data()),
                                 reinterpret_cast<int*>(step.data()), 1000, stream());
  check(cudaStreamEndCapture(stream(), &graph));
  check(cudaGraphInstantiate(&executable, graph));
  check(cudaGraphLaunch(executable, stream()));
  check(cudaGraphLaunch(executable, stream()));
  EXPECT_TRUE(total.read() == bytesOf(std::vector(1000, 21)));
  check(cudaGraphExecDestroy(executable));
  check(cudaGraphDestroy(graph));
}

TEST_F(Kernels, BadArgumentsAreNamed) {
  Bytes host(64);
  const DeviceBytes device(host);
  const Reduction sum = kFloatSum.on(0);
  const auto onGpu = [&](void* out, const std::vector<const void*>& sources,
                         const Reduction& reduction) {
    return [=] { cuda::fold(out, sources, 4, reduction, stream()); };
  };
  std::byte* gpu = device.data();
  EXPECT_TRUE(refuses({"input", "host memory"}, onGpu(gpu, {gpu, host.data()}, sum)));
  EXPECT_TRUE(refuses({"output", "host memory"}, onGpu(host.data(), {gpu}, sum)));
  EXPECT_TRUE(refuses({"null"}, onGpu(gpu, {nullptr}, sum)));
  EXPECT_TRUE(refuses({"overlaps"}, onGpu(gpu, {gpu + 4}, sum)));
  EXPECT_TRUE(refuses({"1 to 64"}, onGpu(gpu, {}, sum)));
  EXPECT_TRUE(refuses({"1 to 64"}, onGpu(gpu, std::vector<const void*>(65, gpu), sum)));
  EXPECT_TRUE(refuses({"xor", "float32"}, onGpu(gpu, {gpu}, {DataType::float32, Op::bitXor})));
  EXPECT_TRUE(refuses({"append", "no kernel"}, onGpu(gpu, {gpu}, appendTrails())));
  EXPECT_TRUE(refuses({"input", "GPU memory"},
                      [&] { fold(host.data(), std::array<const void*, 1>{gpu}, 4, sum); }));
}

TEST_F(Kernels, ATypedOutputMustSuitTheReduction) {
  const DeviceBytes data(bytesOf(std::vector(8, 1.F)));
  const Reduction sum = kFloatSum.on(0);
  const std::vector<const void*> sources(2, data.data());
  auto* doubles = reinterpret_cast<double*>(data.data());
  const View<double> view(doubles, {4}, {1});
  const std::vector views(2, View<const void>(view));
  EXPECT_TRUE(
      refuses({"float64", "float32"}, [&] { cuda::fold(doubles, sources, 4, sum, stream()); }));
  EXPECT_TRUE(refuses({"float64", "float32"}, [&] { cuda::fold(view, views, sum, stream()); }));
  cuda::fold(reinterpret_cast<float*>(data.data()), sources, 8, sum, stream());
  cuda::fold(reinterpret_cast<uint32_t*>(data.data()), sources, 8, sum, stream());
  EXPECT_TRUE(data.read() == bytesOf(std::vector(8, 4.F)));
}

TEST_F(Kernels, TheyRunOnThisGpu) {
  EXPECT_TRUE(detail::kernelsRunOn(0));
}

using FullKernels = OnGpu;

TEST_F(FullKernels, MoreThanTwoToTheThirtyTwoElements) {
  Bytes values((size_t{1} << 32) + 5, std::byte{3});
  values.back() = std::byte{20};
  const DeviceBytes data(values);
  values = Bytes();
  auto* bytes = reinterpret_cast<uint8_t*>(data.data());
  cuda::accumulate<uint8_t, Op::sum>(bytes, bytes, (size_t{1} << 32) + 5, stream());
  values = data.read();
  EXPECT_EQ(std::ranges::count(values, std::byte{6}), (ptrdiff_t{1} << 32) + 4);
  EXPECT_EQ(values.back(), std::byte{40});
}

}  // namespace
}  // namespace allfold::test
