#include <allfold/reduce.h>

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <numeric>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "reduce/copy.h"
#include "reduce/reducer.h"
#include "support/errors.h"
#include "support/minifloat.h"
#include "support/reducers_fixture.h"
#include "support/reference.h"

namespace allfold::test {
namespace {

using FullReducers = Reducers;

std::vector<Bytes> randomSources(DataType type, size_t sources, size_t count) {
  std::vector<Bytes> values(sources);
  for (size_t i = 0; i < sources; ++i) {
    values[i] = randomValues(type, count, count * 1000 + i);
  }
  return values;
}

std::vector<const void*> pointersTo(const std::vector<Bytes>& sources) {
  std::vector<const void*> pointers(sources.size());
  std::ranges::transform(sources, pointers.begin(), [](const Bytes& in) { return in.data(); });
  return pointers;
}

TEST_F(Reducers, EveryCountAndAlignmentWritesOnlyTheOutput) {
  constexpr std::byte kUntouched{0x5a};
  for (const Pair pair : allPairs()) {
    for (size_t count = 0; count < 700; count += count < 140 ? 1 : 37) {
      const auto sources = randomSources(pair.type, 2, count);
      const size_t bytes = sources[0].size();
      const size_t shift = count % 67;
      Bytes a(bytes + 8);
      Bytes out(bytes + 160, kUntouched);
      std::ranges::copy(sources[0], &a[count % 5]);
      fold(&out[shift], std::array<const void*, 2>{&a[count % 5], sources[1].data()}, count,
           pair.on(0));
      ASSERT_TRUE(sameValues(pair.type, &out[shift], expectedFold(pair, sources, true))) << pair;
      std::fill_n(&out[shift], bytes, kUntouched);
      ASSERT_EQ(out, Bytes(out.size(), kUntouched)) << pair << ", count " << count;
    }
  }
}

TEST_F(Reducers, FoldsKeepTheOneOrderAndMayOverwriteASource) {
  for (const Pair pair : allPairs()) {
    for (const size_t width : {1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 16, 17, 23, 64, 65, 75}) {
      for (const size_t count : {3, 131, width < 10 ? 4200 : 600}) {
        auto sources = randomSources(pair.type, width, count);
        const Bytes expected = expectedFold(pair, sources, true);
        Bytes out(expected.size());
        for (std::byte* to : {out.data(), sources[count % width].data()}) {
          fold(to, pointersTo(sources), count, pair.on(0));
          ASSERT_TRUE(sameValues(pair.type, to, expected)) << pair << " of " << width;
        }
      }
    }
  }
}

TEST_F(Reducers, PartialResultsAreNotRounded) {
  using detail::Form;
  for (const Pair pair : allPairs()) {
    for (const size_t count : {5, 333}) {
      const auto sources = randomSources(pair.type, 5, count);
      const auto in = pointersTo(sources);
      const detail::Reducer reducer = detail::Reducer::of(pair.on(0), 5);
      std::vector partials(3, Bytes(count * reducer.partialSize));
      for (size_t i = 0; i < 3; ++i) {
        reducer.fold(partials[i].data(), Form::partial, std::span(in).subspan(2 * i, i < 2 ? 2 : 1),
                     Form::element, count);
      }
      const auto middle = pointersTo(partials);
      reducer.fold(partials[0].data(), Form::partial, middle, Form::partial, count);
      Bytes out(sources[0].size());
      reducer.fold(out.data(), Form::element, std::span(middle).first(1), Form::partial, count);
      ASSERT_TRUE(sameValues(pair.type, out.data(), expectedFold(pair, sources, true))) << pair;
    }
  }
}

TEST_F(Reducers, NeverReadBeyondTheEnd) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto* memory = static_cast<std::byte*>(
      mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(memory + page, page, PROT_NONE), 0);
  for (const Pair pair : allPairs()) {
    for (size_t count = 1; count < 130; ++count) {
      const std::vector sources(2, randomValues(pair.type, count, count));
      std::byte* values = memory + page - sources[0].size();
      std::ranges::copy(sources[0], values);
      fold(values, std::array<const void*, 2>{values, values}, count, pair.on(0));
      ASSERT_TRUE(sameValues(pair.type, values, expectedFold(pair, sources, true))) << pair;
    }
  }
  munmap(memory, 2 * page);
}

// A float32 sum or product of two 16-bit floats, rounded again, is the exact one rounded once.
template <Op kOp>
float combined(float a, float b) {
  if constexpr (kOp == Op::sum || kOp == Op::product) {
    return kOp == Op::sum ? a + b : a * b;
  } else {
    const bool below = a == b ? std::signbit(a) : a < b;
    return std::isunordered(a, b) ? NAN : below == (kOp == Op::min) ? a : b;
  }
}

// It has its own loop, because expectedFold() would take a quarter of an hour.
template <Op kOp, const Minifloat& kFormat>
void checkHalfPairs(DataType type, uint32_t stride) {
  std::vector<uint16_t> right(65536);
  std::iota(right.begin(), right.end(), 0);
  std::vector<float> decoded(right.size());
  std::ranges::transform(right, decoded.begin(),
                         [](uint16_t bits) { return static_cast<float>(kFormat.decode(bits)); });
  std::vector<uint16_t> out(right.size());
  for (uint32_t left = 0; left < 65536; left += stride) {
    std::ranges::fill(out, static_cast<uint16_t>(left));
    combine(out.data(), out.data(), right.data(), out.size(), type, kOp);
    for (size_t i = 0; i < out.size(); ++i) {
      const float expected = combined<kOp>(decoded[left], decoded[i]);
      // An exact result needs no rounding to compare.
      const bool exact =
          std::bit_cast<uint32_t>(expected) == std::bit_cast<uint32_t>(decoded[out[i]]);
      if (!exact && (std::isnan(expected) ? !std::isnan(decoded[out[i]])
                                          : out[i] != kFormat.encode(expected))) {
        FAIL() << Pair{type, kOp} << " of bits " << left << " and " << i << " is " << out[i];
      }
    }
  }
}

template <Op... kOps>
void checkHalfOperations(uint32_t stride) {
  (checkHalfPairs<kOps, kFloat16>(DataType::float16, stride), ...);
  (checkHalfPairs<kOps, kBfloat16>(DataType::bfloat16, stride), ...);
}

void checkHalfPairs(uint32_t stride) {
  checkHalfOperations<Op::sum, Op::product, Op::max, Op::min>(stride);
}

TEST_F(Reducers, ASampleOfHalfPairs) {
  checkHalfPairs(509);
  checkHalfPairs(1024);  // Both zeros, both infinities, and powers of two.
}
TEST_F(FullReducers, EveryHalfPair) {
  checkHalfPairs(1);
}

TEST_F(Reducers, EveryFloat8Pair) {
  std::vector sources(2, Bytes(65536));
  for (size_t i = 0; i < 65536; ++i) {
    sources[0][i] = static_cast<std::byte>(i);
    sources[1][i] = static_cast<std::byte>(i >> 8);
  }
  sources.push_back(randomValues(DataType::uint8, 65536, 1));
  for (const Pair pair : allPairs()) {
    for (size_t width = 1; width <= 3 && sizeOf(pair.type) == 1; ++width) {
      Bytes out(65536);
      fold(out.data(), std::span<const void* const>(pointersTo(sources)).first(width), out.size(),
           pair.on(0));
      ASSERT_TRUE(sameValues(pair.type, out.data(),
                             expectedFold(pair, std::span(sources).first(width), true)))
          << pair;
    }
  }
}

TEST_F(Reducers, APairWithoutMeaningIsAnErrorThatNamesBoth) {
  const std::vector<Pair> pairs = allPairs();
  for (size_t i = 0; i < kDataTypeCount * kOpCount; ++i) {
    const auto type = static_cast<DataType>(i / kOpCount);
    const auto op = static_cast<Op>(i % kOpCount);
    const bool meant =
        std::ranges::any_of(pairs, [&](Pair pair) { return pair.type == type && pair.op == op; });
    EXPECT_EQ(supports(type, op), meant) << Pair{type, op};
    EXPECT_TRUE(meant || refuses({name(type), name(op)},
                                 [&] { combine(nullptr, nullptr, nullptr, 0, type, op); }));
  }
}

template <typename T>
T folded(Op op, const std::vector<T>& values) {
  std::vector<const T*> sources(values.size());
  std::ranges::transform(values, sources.begin(), [](const T& value) { return &value; });
  T out{};
  fold(&out, sources, 1, op);
  return out;
}

TEST_F(Reducers, KnownValues) {
  using Z = std::complex<float>;
  EXPECT_EQ(float(folded(Op::avg, std::vector(2, float16(40000)))), 40000);
  EXPECT_EQ(float(folded(Op::avg, std::vector(2, float16(0x1p-24F)))), 0x1p-24F);
  EXPECT_EQ(folded<int8_t>(Op::avg, {-128, -128, -127}), -128);
  EXPECT_EQ(folded<uint32_t>(Op::avg, {UINT32_MAX, UINT32_MAX - 1}), UINT32_MAX - 1);
  EXPECT_EQ(float(folded(Op::sum, std::vector(2, float8_e4m3fn(448)))), 448);
  EXPECT_EQ(float(folded(Op::sum, std::vector(2, float8_e5m2(57344)))), INFINITY);
  EXPECT_EQ(folded<float>(Op::norm2, {0x3p100F, -0x4p100F}), 0x5p100F);
  EXPECT_EQ(folded<float>(Op::norm1, {-1, 2}), 3);
  EXPECT_EQ(folded<int>(Op::maxAbs, {-7, 2}), 7);
  EXPECT_EQ(folded<int>(Op::logicalXor, {2, 4, 8}), 1);
  EXPECT_EQ(folded<Z>(Op::max, {{1, 9}, {2, -1}, {2, 0}}), Z(2, 0));
  EXPECT_EQ(folded<Z>(Op::norm2, {{3, 4}, {0, 12}}), Z(13, 0));
  EXPECT_TRUE(std::isnan(folded<Z>(Op::min, {{1, 1}, {5, NAN}}).imag()));
}

TEST_F(Reducers, BadFactors) {
  const auto with = [](Reduction reduction) {
    fold(nullptr, std::array<const void*, 1>{}, 0, reduction);
  };
  EXPECT_TRUE(refuses({"no factor"}, [&] { with({DataType::float32, Op::sum, 2}); }));
  EXPECT_TRUE(refuses({"finite"}, [&] { with({DataType::float32, Op::scaledSum, HUGE_VAL}); }));
  EXPECT_TRUE(
      refuses({"0.5", "int32", "whole"}, [&] { with({DataType::int32, Op::scaledSum, 0.5}); }));
}

TEST_F(Reducers, IgnoreAndRestoreTheCallersFloatModes) {
  for (const Pair pair : allPairs()) {
    const auto sources = randomSources(pair.type, 3, 20'000);
    Bytes out(sources[0].size());
    std::fenv_t original;
    std::fegetenv(&original);
    std::fesetround(FE_UPWARD);
#ifdef __x86_64__
    _mm_setcsr((_mm_getcsr() | 0x8040) & ~0x480U);  // Flushes, and traps on invalid and overflow.
#endif
    fold(out.data(), pointersTo(sources), 20'000, pair.on(0));
    const volatile float small = 1e-20F;
    const volatile bool stillUpward = 1 + small > 1;
    std::fesetenv(&original);
    EXPECT_TRUE(stillUpward);
    ASSERT_TRUE(sameValues(pair.type, out.data(), expectedFold(pair, sources, true))) << pair;
  }
}

template <typename T>
T reduced(void (*reduce)(void*, const void*, const void*, size_t), T a, T b, size_t count) {
  std::vector<T> left(count, a);
  const std::vector<T> right(count, b);
  reduce(left.data(), left.data(), right.data(), count);
  return left.back();
}

TEST_F(Reducers, CasesThatOthersGetWrong) {
  for (const size_t count : {1, 64}) {
    EXPECT_EQ(float(reduced(sum<float16>, float16(1), float16(15360), count)), 15360);
    EXPECT_EQ(float(reduced(sum<float16>, float16(15360), float16(1), count)), 15360);
    EXPECT_EQ(reduced<uint8_t>(sum<uint8_t>, 200, 100, count), 44);
    EXPECT_EQ(reduced(max<unsigned long>, 1UL << 63, 1UL, count), 1UL << 63);
    EXPECT_TRUE(std::isnan(reduced(max<float>, NAN, 1.0F, count)));
    EXPECT_TRUE(std::isnan(reduced(max<float>, 1.0F, NAN, count)));
    EXPECT_TRUE(std::signbit(reduced(min<double>, 0.0, -0.0, count)));
    EXPECT_FALSE(std::signbit(reduced(max<double>, -0.0, 0.0, count)));
    EXPECT_EQ(reduced(product<int>, INT32_MIN, -1, count), INT32_MIN);
  }
  const bfloat16 big(256);
  const bfloat16 one(1);
  bfloat16 out{};
  fold(&out, {&big, &one, &one}, 1, Op::sum);
  EXPECT_EQ(float(out), 258);
}

TEST_F(Reducers, BadArgumentsWriteNothing) {
  std::vector<float> data(8, 1);
  float* p = data.data();
  EXPECT_TRUE(refuses({"output is null"}, [&] { sum<float>(nullptr, p, p, 1); }));
  EXPECT_TRUE(refuses({"input is null"}, [&] { sum<float>(p, p, nullptr, 1); }));
  EXPECT_TRUE(refuses({"overlaps"}, [&] { sum<float>(p, p, p + 1, 4); }));
  EXPECT_TRUE(refuses({"overlaps"}, [&] { fold(p + 3, {p + 3, p + 3, p}, 4, Op::sum); }));
  EXPECT_TRUE(refuses({"overflows"}, [&] { sum<float>(p, p, p, SIZE_MAX / 4 + 2); }));
  EXPECT_TRUE(refuses({"source"}, [&] { fold(p, std::span<const float*>(), 1, Op::sum); }));
  EXPECT_TRUE(refuses(
      {"DataType"}, [&] { combine(p, p, p, 1, static_cast<DataType>(kDataTypeCount), Op::sum); }));
  EXPECT_EQ(data, std::vector<float>(8, 1));
  EXPECT_NO_THROW(sum<float>(nullptr, nullptr, nullptr, 0));
}

TEST_F(Reducers, TheCopyKernelCopiesExactlyItsRange) {
  const Bytes from = randomValues(DataType::uint8, 2000, 1);
  for (size_t bytes = 0; bytes < 900; ++bytes) {
    Bytes to(1000);
    Bytes expected = to;
    std::memcpy(&expected[bytes % 71], &from[bytes % 13], bytes);
    detail::copyBytes(&to[bytes % 71], &from[bytes % 13], bytes,
                      {std::span(from).last(bytes / 2), std::span(from).last(bytes)});
    ASSERT_EQ(to, expected) << bytes;
  }
}

}  // namespace
}  // namespace allfold::test
