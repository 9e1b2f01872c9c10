// The calls that the preload takes have allfold's bits, from a communicator's first call on.
#include <cmath>
#include <cstring>
#include <numeric>

#include "preload/harness.h"

namespace allfold::test {
namespace {

struct MpiPair {
  MPI_Datatype datatype;
  MPI_Op op;
  Pair pair;
};

/// The standard's table of predefined operations, but for long double and LOGICAL.
std::vector<MpiPair> standardPairs() {
  using Types = std::vector<std::pair<MPI_Datatype, DataType>>;
  using enum DataType;
  const Types integers{{MPI_INT, int32},          {MPI_LONG, int64},
                       {MPI_SHORT, int16},        {MPI_UNSIGNED_SHORT, uint16},
                       {MPI_UNSIGNED, uint32},    {MPI_UNSIGNED_LONG, uint64},
                       {MPI_LONG_LONG, int64},    {MPI_UNSIGNED_LONG_LONG, uint64},
                       {MPI_SIGNED_CHAR, int8},   {MPI_UNSIGNED_CHAR, uint8},
                       {MPI_INT8_T, int8},        {MPI_UINT8_T, uint8},
                       {MPI_INT16_T, int16},      {MPI_UINT16_T, uint16},
                       {MPI_INT32_T, int32},      {MPI_UINT32_T, uint32},
                       {MPI_INT64_T, int64},      {MPI_UINT64_T, uint64},
                       {MPI_LONG_LONG_INT, int64}};
  const Types multiLanguage{{MPI_AINT, int64},    {MPI_OFFSET, int64},  {MPI_COUNT, int64},
                            {MPI_INTEGER, int32}, {MPI_INTEGER1, int8}, {MPI_INTEGER8, int64}};
  const Types floats{
      {MPI_FLOAT, float32},      {MPI_DOUBLE, float64},
      {MPI_REAL, float32},       {MPI_DOUBLE_PRECISION, float64},
      {MPI_REAL8, float64},
#ifdef MPIX_BFLOAT16
      {MPIX_C_FLOAT16, float16}, {MPIX_BFLOAT16, bfloat16},
#endif
  };
  const Types complexes{{MPI_C_COMPLEX, complex64},           {MPI_C_FLOAT_COMPLEX, complex64},
                        {MPI_C_DOUBLE_COMPLEX, complex128},   {MPI_CXX_FLOAT_COMPLEX, complex64},
                        {MPI_CXX_DOUBLE_COMPLEX, complex128}, {MPI_COMPLEX, complex64},
                        {MPI_DOUBLE_COMPLEX, complex128}};
  const Types bools{{MPI_C_BOOL, boolean}, {MPI_CXX_BOOL, boolean}};

  std::vector<MpiPair> pairs;
  const auto add = [&](const std::vector<std::pair<MPI_Op, Op>>& ops,
                       const std::vector<Types>& groups) {
    for (const auto& [handle, op] : ops) {
      for (const Types& group : groups) {
        for (const auto& [datatype, type] : group) {
          pairs.push_back({datatype, handle, {type, op}});
        }
      }
    }
  };
  add({{MPI_MAX, Op::max}, {MPI_MIN, Op::min}}, {integers, floats, multiLanguage});
  add({{MPI_SUM, Op::sum}, {MPI_PROD, Op::product}}, {integers, floats, complexes, multiLanguage});
  add({{MPI_LAND, Op::logicalAnd}, {MPI_LOR, Op::logicalOr}, {MPI_LXOR, Op::logicalXor}},
      {integers, bools});
  add({{MPI_BAND, Op::bitAnd}, {MPI_BOR, Op::bitOr}, {MPI_BXOR, Op::bitXor}},
      {integers, {{MPI_BYTE, uint8}}, multiLanguage});
  return pairs;
}

const MpiPair kFloatSum{MPI_FLOAT, MPI_SUM, {DataType::float32, Op::sum}};

testing::AssertionResult reduces(MPI_Comm comm, const MpiPair& mpi, size_t count, bool scatters,
                                 bool inPlace) {
  const DataType type = mpi.pair.type;
  const auto inputs = inputsOf(type, count * static_cast<size_t>(scatters ? worldSize() : 1));
  const size_t bytes = count * sizeOf(type);
  const Bytes whole = expectedFold(mpi.pair, inputs);
  const std::span expected = std::span(whole).subspan(scatters ? worldRank() * bytes : 0, bytes);
  constexpr std::byte kGuard{0x5a};
  Bytes in = own(inputs);
  Bytes apart(bytes + 1, kGuard);
  std::byte* out = inPlace ? in.data() : apart.data();
  const int before = passedOn;
  const auto collective = scatters ? &MPI_Reduce_scatter_block : &MPI_Allreduce;
  const int status = collective(inPlace ? MPI_IN_PLACE : in.data(), out, static_cast<int>(count),
                                mpi.datatype, mpi.op, comm);
  if (status != MPI_SUCCESS || passedOn != before) {
    return testing::AssertionFailure() << mpi.pair << " failed or was passed on";
  }
  const auto written = static_cast<ptrdiff_t>(inPlace ? bytes : 0);
  if (!std::equal(in.begin() + written, in.end(), own(inputs).begin() + written) ||
      apart.back() != kGuard) {
    return testing::AssertionFailure() << mpi.pair << " wrote outside the output";
  }
  return sameValues(type, out, {expected.begin(), expected.end()})
         << " in " << mpi.pair << ", count " << count << ", scatters " << scatters << ", in place "
         << inPlace;
}

TEST(Results, EveryPredefinedOperationAndType) {
  const std::vector<MpiPair> pairs = standardPairs();
  for (size_t first = 0; first < pairs.size(); first += 20) {
    const Duplicate young;
    for (size_t i = first; i < std::min(first + 20, pairs.size()); ++i) {
      EXPECT_TRUE(reduces(young, pairs[i], i % 2 == 0 ? 3 : 70, i % 3 == 0, i % 5 == 0));
    }
  }
  for (const MpiPair& pair : pairs) {
    EXPECT_TRUE(reduces(MPI_COMM_WORLD, pair, 70, false, false));
    EXPECT_TRUE(reduces(MPI_COMM_WORLD, pair, 70, true, true));
  }
}

TEST(Results, AtAnyCountInPlaceOrNot) {
  for (const size_t count : {0, 1, 2, 11, 12, 22, 23, 5000, 70'001}) {
    for (const bool scatters : {false, true}) {
      for (const bool inPlace : {false, true}) {
        EXPECT_TRUE(reduces(Duplicate(), kFloatSum, count, scatters, inPlace));
        EXPECT_TRUE(reduces(MPI_COMM_WORLD, kFloatSum, count, scatters, inPlace));
      }
    }
  }
}

TEST(Results, OfAReduceAtAnyRoot) {
  for (const int count : {1, 8, 9, 1024, 4097, 16'385, 70'001}) {
    const auto inputs = inputsOf(DataType::float32, static_cast<size_t>(count));
    const Bytes expected = expectedFold(kFloatSum.pair, inputs);
    onADuplicate([&](MPI_Comm comm) {
      const int before = passedOn;
      for (const int root : {0, worldSize() - 1}) {
        const bool gets = worldRank() == root;
        Bytes data = own(inputs);
        Bytes out(data.size());
        MPI_Reduce(data.data(), gets ? out.data() : nullptr, count, MPI_FLOAT, MPI_SUM, root, comm);
        MPI_Reduce(gets ? MPI_IN_PLACE : data.data(), data.data(), count, MPI_FLOAT, MPI_SUM, root,
                   comm);
        EXPECT_TRUE(sameValues(DataType::float32, data.data(), gets ? expected : own(inputs)));
        EXPECT_TRUE(!gets || sameValues(DataType::float32, out.data(), expected)) << count;
      }
      EXPECT_EQ(passedOn, before);
    });
  }
}

TEST(Results, OfAReduceScatterWithUnequalBlocks) {
  for (const int unit : {0, 1, 100, 30'001}) {
    std::vector<int> counts(static_cast<size_t>(worldSize()));
    std::ranges::generate(counts, [&, rank = 0]() mutable { return (rank++ + 2) % 3 * unit; });
    const auto bytesBefore = [&](int rank) {
      return 4 * std::reduce(counts.begin(), counts.begin() + rank);
    };
    const auto inputs =
        inputsOf(DataType::float32, static_cast<size_t>(bytesBefore(worldSize()) / 4));
    const Bytes whole = expectedFold(kFloatSum.pair, inputs);
    const Bytes expected(whole.begin() + bytesBefore(worldRank()),
                         whole.begin() + bytesBefore(worldRank() + 1));
    onADuplicate([&](MPI_Comm comm) {
      const int before = passedOn;
      Bytes data = own(inputs);
      Bytes out(expected.size());
      MPI_Reduce_scatter(data.data(), out.data(), counts.data(), MPI_FLOAT, MPI_SUM, comm);
      MPI_Reduce_scatter(MPI_IN_PLACE, data.data(), counts.data(), MPI_FLOAT, MPI_SUM, comm);
      EXPECT_TRUE(sameValues(DataType::float32, out.data(), expected)) << unit;
      EXPECT_TRUE(sameValues(DataType::float32, data.data(), expected)) << unit;
      EXPECT_EQ(passedOn, before);
    });
  }
}

/// The first ranks have `values` and the others `rest`, in every element.
template <typename T, typename Check>
void expectEverywhere(MPI_Datatype datatype, MPI_Op op, const std::vector<T>& values, T rest,
                      Check check) {
  const auto rank = static_cast<size_t>(worldRank());
  onADuplicate([&](MPI_Comm comm) {
    for (const int count : {1, 64, 20'000}) {
      std::vector<T> data(static_cast<size_t>(count), rank < values.size() ? values[rank] : rest);
      MPI_Allreduce(MPI_IN_PLACE, data.data(), count, datatype, op, comm);
      EXPECT_TRUE(std::ranges::all_of(data, check)) << +data.back() << " at count " << count;
    }
  });
}

TEST(Results, CasesThatOthersGetWrong) {
  const auto is = [](auto wanted) { return [=](auto value) { return value == wanted; }; };
  const auto isNan = [](float value) { return std::isnan(value); };
  expectEverywhere<uint8_t>(MPI_UINT8_T, MPI_SUM, {200, 100}, 0, is(44));
  expectEverywhere<unsigned long>(MPI_UNSIGNED_LONG, MPI_MAX, {1UL << 63}, 1, is(1UL << 63));
  expectEverywhere<float>(MPI_FLOAT, MPI_MAX, {NAN}, 1, isNan);
  expectEverywhere<float>(MPI_FLOAT, MPI_MAX, {1, NAN}, 1, isNan);
  expectEverywhere<uint8_t>(MPI_C_BOOL, MPI_LOR, {}, 1, is(1));
  expectEverywhere<uint16_t>(MPI_UINT16_T, MPI_SUM, {1, 2}, 0, is(3));
  if (worldSize() >= 3) {
    expectEverywhere<float>(MPI_FLOAT, MPI_SUM, {1e8F, 1, -1e8F}, 0, is(0.0F));
  }
}

TEST(Results, AnEmptyCallNeedsNoBuffers) {
  onADuplicate([](MPI_Comm comm) {
    const int before = passedOn;
    EXPECT_EQ(MPI_Allreduce(nullptr, nullptr, 0, MPI_FLOAT, MPI_SUM, comm), MPI_SUCCESS);
    EXPECT_EQ(MPI_Reduce_scatter_block(MPI_IN_PLACE, nullptr, 0, MPI_FLOAT, MPI_SUM, comm),
              MPI_SUCCESS);
    EXPECT_EQ(passedOn, before);
  });
}

TEST(Results, LargeCountFormsMeetTheOthers) {
#if MPI_VERSION >= 4
  onADuplicate([](MPI_Comm comm) {
    std::vector<int> data(static_cast<size_t>(worldSize()), 1);
    if (worldRank() == 0) {
      MPI_Allreduce_c(MPI_IN_PLACE, data.data(), worldSize(), MPI_INT, MPI_SUM, comm);
      MPI_Reduce_scatter_block_c(MPI_IN_PLACE, data.data(), 1, MPI_INT, MPI_SUM, comm);
    } else {
      MPI_Allreduce(MPI_IN_PLACE, data.data(), worldSize(), MPI_INT, MPI_SUM, comm);
      MPI_Reduce_scatter_block(MPI_IN_PLACE, data.data(), 1, MPI_INT, MPI_SUM, comm);
    }
    EXPECT_EQ(data[0], worldSize() * worldSize());
  });
#else
  GTEST_SKIP() << "they came with MPI 4";
#endif
}

TEST(FullResults, BeyondThirtyTwoBits) {
  constexpr size_t kCount = (size_t{1} << 29) + 5;  // Of 8 bytes each.
  std::vector<uint64_t> data(kCount);
  for (size_t i = 0; i < kCount; ++i) {
    data[i] = i;
  }
  const auto ranks = static_cast<size_t>(worldSize());
  MPI_Allreduce(MPI_IN_PLACE, data.data(), kCount, MPI_UINT64_T, MPI_SUM, Duplicate());
  size_t wrong = 0;
  for (size_t i = 0; i < kCount; ++i) {
    wrong += data[i] == i * ranks ? 0 : 1;
  }
  // The blocks together have more elements than an int can count.
  const size_t block = (size_t{1} << 31) / ranks + 5;
  auto* bytes = reinterpret_cast<uint8_t*>(data.data());
  for (size_t i = 0; i < block * ranks; ++i) {
    bytes[i] = static_cast<uint8_t>(i % 251);
  }
  MPI_Reduce_scatter_block(MPI_IN_PLACE, bytes, static_cast<int>(block), MPI_UINT8_T, MPI_SUM,
                           MPI_COMM_WORLD);
  const size_t first = block * static_cast<size_t>(worldRank());
  for (size_t i = 0; i < block; ++i) {
    wrong += bytes[i] == static_cast<uint8_t>((first + i) % 251 * ranks) ? 0 : 1;
  }
  EXPECT_EQ(wrong, 0U);
}

// Under ALLFOLD_COMPRESS=int8, on several hosts.
TEST(ApartCompression, ACallHasTheSameBitsFromTheFirstOn) {
  std::vector<float> in(20'000);
  std::iota(in.begin(), in.end(), 0.0F);
  const auto sumOn = [&](MPI_Comm comm) {
    std::vector<float> out(in.size());
    MPI_Allreduce(in.data(), out.data(), static_cast<int>(in.size()), MPI_FLOAT, MPI_SUM, comm);
    return out;
  };
  const std::vector<float> expected = sumOn(MPI_COMM_WORLD);
  const auto ranks = static_cast<float>(worldSize());
  EXPECT_NE(expected[10'001], 10'001 * ranks);
  EXPECT_NEAR(expected[10'001], 10'001 * ranks, 10'032 * ranks / 120);
  onADuplicate([&](MPI_Comm comm) {
    EXPECT_TRUE(takes(comm));
    EXPECT_TRUE(sumOn(comm) == expected);
  });
}

}  // namespace
}  // namespace allfold::test
