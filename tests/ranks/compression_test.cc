// The promises of docs/compression.md.
#include <allfold/index.h>
#include <allfold/shards.h>

#include <cfenv>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "ranks/world.h"
#include "support/allocations.h"
#include "support/variable.h"

namespace allfold::test {
namespace {

constexpr std::array kFormats{Compression::bfloat16, Compression::int8};
constexpr size_t kBlock = 32;

template <typename T>
using Wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

template <typename T>
double valueOf(T value) {
  return static_cast<Wide<T>>(value);
}

template <typename T>
bool sameBits(const std::vector<T>& a, const std::vector<T>& b) {
  return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
}

bool spansHosts(const Communicator& comm) {
  return comm.describe().find(" on 1 host") == std::string::npos;
}

Communicator compressing(Options options, Compression compression = Compression::int8) {
  options.compression = compression;
  return connect(options);
}

/// Stretches of any length, whose magnitudes lie within 2^-range and 2^range. Some are zero on all
/// ranks, and so is every seventh value.
template <typename T>
std::vector<T> gradientsOf(int rank, size_t count, int range = 8) {
  std::mt19937 shared(static_cast<unsigned>(count));
  std::mt19937 own(static_cast<unsigned>(rank));
  std::uniform_real_distribution<float> unit(-1, 1);
  std::vector<T> values(count);
  for (size_t i = 0; i < count;) {
    const size_t end = std::min(i + 1 + shared() % 300, count);
    const int exponent = static_cast<int>(shared() % (2 * range + 1)) - range;
    const double scale = shared() % 8 == 0 ? 0 : std::ldexp(1, exponent);
    for (; i < end; ++i) {
      values[i] = static_cast<T>(static_cast<Wide<T>>(i % 7 == 0 ? 0 : scale * unit(own)));
    }
  }
  return values;
}

/// The exact sum of a part of the ranks' inputs, and M of the manual's bound.
struct Reference {
  std::vector<double> sums;
  std::vector<double> magnitudes;
  std::vector<bool> isZero;

  template <typename T>
  Reference(const std::vector<std::vector<T>>& inputs, Slice part, Compression compression)
      : sums(part.count), magnitudes(part.count), isZero(part.count, true) {
    const size_t width = compression == Compression::int8 ? kBlock : 1;
    const double least = sizeof(T) == 8 && width > 1 ? 0x1p-1014 : 0x1p-118;
    for (const std::vector<T>& input : inputs) {
      for (size_t first = 0; first < part.count; first += width) {
        const size_t end = std::min(first + width, part.count);
        double greatest = least;
        for (size_t i = first; i < end; ++i) {
          const double value = valueOf(input[part.offset + i]);
          sums[i] += value;
          isZero[i] = isZero[i] && value == 0;
          greatest = std::isfinite(value) ? std::max(greatest, std::abs(value)) : greatest;
        }
        for (size_t i = first; i < end; ++i) {
          magnitudes[i] += greatest;
        }
      }
    }
  }

  // Rounding keeps the order, so the result lies between the rounded ends of the bound.
  template <typename T>
  testing::AssertionResult admits(const T* results, Op op, double share) const {
    const double divisor = op == Op::avg ? worldSize() : 1;
    const auto rounded = [&](double sum) {
      return valueOf(static_cast<T>(static_cast<Wide<T>>(sum / divisor)));
    };
    for (size_t i = 0; i < sums.size(); ++i) {
      const double bound = isZero[i] ? 0 : magnitudes[i] / share;
      const double result = valueOf(results[i]);
      if (std::isnan(sums[i])
              ? !std::isnan(result)
              : !(result >= rounded(sums[i] - bound) && result <= rounded(sums[i] + bound))) {
        return testing::AssertionFailure() << "element " << i << " is " << result
                                           << ", and the sum " << sums[i] << " within " << bound;
      }
    }
    return testing::AssertionSuccess();
  }
};

template <typename T>
testing::AssertionResult isSameEverywhere(Communicator& comm, const std::vector<T>& values) {
  std::vector<T> first = values;
  comm.broadcast(first.data(), first.size(), 0);
  return testing::AssertionResult(sameBits(first, values)) << "rank 0 has other bits";
}

template <typename T>
std::vector<std::vector<T>> everyones(size_t count, int range, bool overflows) {
  std::vector<std::vector<T>> inputs(static_cast<size_t>(worldSize()));
  std::ranges::generate(inputs,
                        [&, rank = 0]() mutable { return gradientsOf<T>(rank++, count, range); });
  for (size_t i = 0; overflows && i < 60; ++i) {
    const auto put = [&](size_t rank, size_t at, float value) {
      inputs[rank % inputs.size()][at] = static_cast<T>(value);
    };
    const size_t at = i * (count - 1) / 59;
    put(i, at, i % 3 == 0 ? NAN : i % 3 == 1 ? INFINITY : -INFINITY);
    if (i % 5 == 0) {
      put(i + 1, at, INFINITY);
    }
  }
  return inputs;
}

template <typename T>
void checkBound(Communicator& comm, std::mt19937& random, int range, bool overflows = true) {
  SCOPED_TRACE(name(dataTypeOf<T>));
  const auto size = static_cast<size_t>(comm.size());
  std::vector<size_t> counts(size);
  std::ranges::generate(counts,
                        [&] { return (65'536 / sizeof(T) + random() % 20'000) / size + 1; });
  const size_t total = std::reduce(counts.begin(), counts.end());
  const Op op = random() % 2 == 0 ? Op::sum : Op::avg;
  const bool inPlace = random() % 2 == 0;
  const auto inputs = everyones<T>(total, range, overflows);

  std::vector<T> in = own(inputs);
  std::vector<T> apart(total);
  std::vector<T>& out = inPlace ? in : apart;
  comm.allreduce(in.data(), out.data(), total, op);
  EXPECT_TRUE(Reference(inputs, {0, total}, comm.compression()).admits(out.data(), op, 120));
  EXPECT_TRUE(isSameEverywhere(comm, out));

  for (const auto& lengths : {counts, std::vector(size, total / size)}) {
    const Slice mine{std::reduce(lengths.begin(), lengths.begin() + comm.rank()), own(lengths)};
    in = own(inputs);
    comm.reduceScatterv(in.data(), out.data(), lengths, op);
    EXPECT_TRUE(Reference(inputs, mine, comm.compression()).admits(out.data(), op, 230));
  }
}

TEST(Compression, KeepsItsBoundAndZerosAndWhatIsNotFinite) {
  std::mt19937 random(16);
  for (const auto& [place, options] : placements()) {
    for (const Compression format : kFormats) {
      SCOPED_TRACE(place + ", " + std::string(name(format)));
      Communicator comm = compressing(options, format);
      checkBound<float>(comm, random, 120);
      checkBound<double>(comm, random, format == Compression::int8 ? 1015 : 120);
      checkBound<float16>(comm, random, 10);
      checkBound<bfloat16>(comm, random, 100);
      checkBound<float8_e4m3fn>(comm, random, 4, false);
    }
  }
}

TEST(Compression, SmallGradientsKeepTheirPrecisionBesideLargeOnes) {
  ALLFOLD_NEED_RANKS(2);
  constexpr size_t kStretch = 2048;
  std::mt19937 random(static_cast<unsigned>(worldRank()));
  std::normal_distribution<float> normal;
  std::vector<float> in(16 * kStretch);
  for (size_t i = 0; i < in.size(); ++i) {
    in[i] = normal(random) * (i / kStretch % 2 == 0 ? 1e-12F : 1e3F);
  }
  std::vector<float> exact(in.size());
  connect().allreduce(in.data(), exact.data(), in.size(), Op::sum);
  for (const auto& [place, options] : placements()) {
    Communicator comm = compressing(options);
    std::vector<float> out(in.size());
    comm.allreduce(in.data(), out.data(), in.size(), Op::sum);
    for (size_t first = 0; spansHosts(comm) && first < in.size(); first += kStretch) {
      double error = 0;
      double scale = 0;
      for (size_t i = first; i < first + kStretch; ++i) {
        error += std::pow(double{out[i]} - exact[i], 2);
        scale += std::pow(exact[i], 2);
      }
      EXPECT_GT(error, 0) << place;
      EXPECT_LT(std::sqrt(error / scale), 0.008) << place;
    }
  }
}

TEST(Compression, HasTheSameBitsWhateverTheLinkAlgorithmOrFormOfTheCall) {
  const std::vector<float> in = gradientsOf<float>(worldRank(), 600'011);
  const Reduction sum(DataType::float32, Op::sum);
  for (const auto& [place, options] : placements()) {
    SCOPED_TRACE(place);
    const auto resultOf = [&](Communicator& comm) {
      std::vector<float> out(in.size());
      comm.allreduce(in.data(), out.data(), in.size(), Op::sum);
      return out;
    };
    Communicator comm = compressing(options);
    if (!spansHosts(comm)) {
      continue;
    }
    const std::vector<float> expected = resultOf(comm);
    std::string segments;
    for (const char* rate : {"10Mbit", "100Gbit"}) {
      const Variable bandwidth("ALLFOLD_BANDWIDTH", rate);
      const Variable latency("ALLFOLD_LATENCY", "20us");
      Options other = options;
      other.mode = Mode::relaxed;
      other.algorithm = Algorithm::ring;
      Communicator pinned = compressing(other);
      EXPECT_TRUE(sameBits(resultOf(pinned), expected)) << rate;
      const std::string before = std::exchange(segments, pinned.describeLastCall());
      EXPECT_TRUE(before != segments || place != "apart") << segments;
    }

    Communicator part = comm.split(0, 0);
    std::fesetround(FE_UPWARD);
    EXPECT_TRUE(sameBits(resultOf(part), expected));
    std::fesetround(FE_TONEAREST);

    // Only some ranks have gaps.
    const size_t stride = 1 + worldRank() % 2;
    std::vector<float> spread(stride * in.size(), 7);
    std::vector<float> wanted = spread;
    for (size_t i = 0; i < in.size(); ++i) {
      spread[stride * i] = in[i];
      wanted[stride * i] = expected[i];
    }
    const View<float> view(spread.data(), {in.size()}, {static_cast<ptrdiff_t>(stride)});
    comm.allreduceAsync(view, view, sum).wait();
    EXPECT_TRUE(sameBits(spread, wanted));

    // The small buffers together are large enough to compress.
    std::vector<float> large = in;
    std::vector<float> small(30'000);
    std::vector<float> uncompressed(small.size());
    connect(options).allreduce(in.data(), uncompressed.data(), small.size(), Op::sum);
    comm.allreduce(std::array{Buffer{in.data(), small.data(), 15'000},
                              Buffer{large.data(), large.data(), large.size()},
                              Buffer{&in[15'000], &small[15'000], 15'000}},
                   sum);
    EXPECT_TRUE(sameBits(large, expected));
    EXPECT_TRUE(sameBits(small, uncompressed));
  }
}

TEST(Compression, StartsAt64KiBAndOnlyBetweenHosts) {
  for (const auto& [place, options] : placements()) {
    Communicator comm = compressing(options);
    EXPECT_TRUE(allreduces(comm, {DataType::float32, Op::sum}, 16'383, true)) << place;
    EXPECT_EQ(bool{allreduces(comm, {DataType::float32, Op::sum}, 16'384, true)},
              !spansHosts(comm));
  }
}

TEST(Compression, LeavesAloneWhatItCannotShorten) {
  Communicator comm = compressing({.sharedMemory = false}, Compression::bfloat16);
  EXPECT_TRUE(allreduces(comm, {DataType::float16, Op::sum}, 70'000, true));
  EXPECT_TRUE(allreduces(comm, {DataType::float8_e5m2, Op::avg}, 70'000, true));
}

TEST(Compression, LeavesEveryOtherCallUntouched) {
  constexpr size_t kCount = 20'000;
  Communicator comm = compressing({.sharedMemory = false});
  for (const Pair pair : {Pair{DataType::float32, Op::max}, Pair{DataType::float32, Op::scaledSum},
                          Pair{DataType::float32, Op::norm1}, Pair{DataType::int32, Op::sum},
                          Pair{DataType::uint64, Op::avg}, Pair{DataType::complex64, Op::sum}}) {
    EXPECT_TRUE(allreduces(comm, pair, kCount, false));
  }
  const auto inputs = inputsOf(DataType::float32, kCount);
  const Bytes expected = expectedFold({DataType::float32, Op::sum}, inputs);
  Bytes out(expected.size());
  comm.reduce(own(inputs).data(), out.data(), kCount, {DataType::float32, Op::sum}, 0);
  comm.broadcast(out.data(), kCount, DataType::float32, 0);
  EXPECT_TRUE(sameValues(DataType::float32, out.data(), expected));

  // Twice as many shards take another path.
  for (const size_t each : {1, 2}) {
    ShardSum shards(comm, each * inputs.size(), kCount, DataType::float32);
    std::vector<Bytes> all;
    for (size_t shard = 0; shard < each * inputs.size(); ++shard) {
      all.push_back(inputs[shard / each]);
    }
    for (size_t shard = shards.firstShard(); shard < shards.endShard(); ++shard) {
      shards.add(shard, all[shard].data());
    }
    shards.allreduce(comm, out.data());
    EXPECT_TRUE(
        sameValues(DataType::float32, out.data(), expectedFold({DataType::float32, Op::sum}, all)));
  }
  EXPECT_EQ(bool{allreduces(comm, {DataType::float32, Op::sum}, kCount, true)}, worldSize() == 1);
}

TEST(Compression, ReduceScatterKeepsTheOwnHostsShareExact) {
  constexpr size_t kCount = 20'000;
  const std::vector<float> values = gradientsOf<float>(0, kCount);
  std::vector<float> in(kCount * static_cast<size_t>(worldSize()));
  std::ranges::copy(values, &in[kCount * static_cast<size_t>(worldRank())]);
  std::vector<float> out(kCount);
  compressing({.sharedMemory = false}).reduceScatter(in.data(), out.data(), kCount, Op::sum);
  EXPECT_EQ(out, values);
}

TEST(Compression, RanksThatDisagreeGetAnError) {
  ALLFOLD_NEED_RANKS(2);
  EXPECT_TRUE(fails(ErrorCode::mismatch, {"compression", "rank 0 has int8", "rank 1 has none"}, [] {
    compressing({}, worldRank() == 1 ? Compression::none : Compression::int8);
  }));
}

TEST(Compression, AWarmCallAllocatesNothing) {
  std::vector<float> data(200'000, 1);
  Communicator comm = compressing({.sharedMemory = false});
  if (comm.describe().find("Gloo bound") != std::string::npos) {
    GTEST_SKIP() << "Gloo queues each write to its I/O thread";
  }
  size_t before = 0;
  for (int call = 0; call < 8; ++call) {
    before = allocationsOfThisThread();
    comm.allreduce(data.data(), data.data(), data.size(), Op::avg);
  }
  EXPECT_EQ(allocationsOfThisThread() - before, 0U);
}

}  // namespace
}  // namespace allfold::test
