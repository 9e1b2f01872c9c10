#include <bit>

#include "ranks/world.h"

namespace allfold::test {
namespace {

constexpr Pair kFloatSum{DataType::float32, Op::sum};
constexpr Pair kBfloatSum{DataType::bfloat16, Op::sum};

TEST(Allreduce, EveryTypeAndOperation) {
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    for (const Pair pair : allPairs()) {
      EXPECT_TRUE(allreduces(comm, pair, 37, true)) << name;
      EXPECT_TRUE(
          allreduces(comm, pair, (pair.op == Op::sum ? 70'001 : 35'001) / sizeOf(pair.type), false))
          << name;
    }
  }
}

TEST(Allreduce, CountsAroundEveryPowerOfTwo) {
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    for (size_t power = 1; power <= size_t{1} << 18; power *= 2) {
      for (const size_t count : {power - 1, power, power + 1}) {
        EXPECT_TRUE(allreduces(comm, kFloatSum, count, count % 3 == 0)) << name;
      }
    }
  }
}

TEST(Allreduce, TheSameBitsWithEveryAlgorithmAndPlacement) {
  for (const char* algorithm :
       {"direct", "recursive-doubling", "halving-doubling", "bcube:4", "hierarchical"}) {
    for (auto [name, options] : placements()) {
      parseAlgorithm(algorithm, options);
      Communicator comm = connect(options);
      for (const size_t count : {1, 5, 1000, 100'003}) {
        EXPECT_TRUE(allreduces(comm, kFloatSum, count, true)) << algorithm << ", " << name;
        EXPECT_TRUE(allreduces(comm, kBfloatSum, count, false)) << algorithm << ", " << name;
        for (const Op op : {Op::avg, Op::scaledSum, Op::norm2}) {
          EXPECT_TRUE(allreduces(comm, {DataType::float16, op}, count, true))
              << algorithm << ", " << name;
        }
      }
    }
  }
}

TEST(Allreduce, ManySegmentsInFlight) {
  const size_t count = static_cast<size_t>(std::min(worldSize(), 4)) * 2'500'000 + 7;
  for (const char* algorithm : {"auto", "recursive-doubling", "halving-doubling", "hierarchical"}) {
    Options options = placements()[worldSize() > 2 ? 2 : 1].options;
    parseAlgorithm(algorithm, options);
    Communicator comm = connect(options);
    EXPECT_TRUE(allreduces(comm, kBfloatSum, count, true)) << algorithm;
  }
}

TEST(Allreduce, ManySegmentsWithARankAloneOnItsHost) {
  ALLFOLD_NEED_RANKS(3);
  for (const char* algorithm : {"direct", "hierarchical"}) {
    Options options = placements().back().options;
    parseAlgorithm(algorithm, options);
    Communicator comm = connect(options);
    EXPECT_TRUE(allreduces(comm, kFloatSum, 2'000'003, true)) << algorithm;
  }
}

TEST(Allreduce, RelaxedModeGivesAllRanksTheSameBits) {
  for (const char* algorithm : {"auto", "ring", "segmented-ring", "bcube:3", "hierarchical"}) {
    for (auto [name, options] : placements()) {
      parseAlgorithm(algorithm, options);
      options.mode = Mode::relaxed;
      Communicator comm = connect(options);
      for (const size_t count : {2, 50'001}) {
        EXPECT_TRUE(allreduces(comm, {DataType::int32, Op::sum}, count, true)) << algorithm;
        // These keep the one order whatever the mode.
        EXPECT_TRUE(allreduces(comm, {DataType::float16, Op::avg}, count, true)) << algorithm;
        EXPECT_TRUE(allreduces(comm, {DataType::float8_e5m2, Op::sum}, count, true)) << algorithm;
        Bytes mine = randomValues(DataType::float16, count, static_cast<uint64_t>(comm.rank()));
        comm.allreduce(mine.data(), mine.data(), count, {DataType::float16, Op::sum});
        Bytes first = mine;
        comm.broadcast(first.data(), count, DataType::float16, 0);
        EXPECT_TRUE(mine == first) << algorithm << ", " << name;
      }
    }
  }
}

TEST(Allreduce, SharedBuffers) {
  constexpr size_t kCount = 100'003;
  constexpr size_t kBytes = 2 * kCount;
  const auto inputs = inputsOf(kBfloatSum.type, kCount);
  const Bytes expected = expectedFold(kBfloatSum, inputs);
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    const SharedBuffer first = comm.allocate(2 * kBytes + 100);
    const SharedBuffer second = comm.allocate(kBytes);
    EXPECT_EQ(Bytes(second.data<std::byte>(), second.data<std::byte>() + kBytes), Bytes(kBytes));
    Bytes ordinary(kBytes);
    std::byte* shared = first.data<std::byte>() + 2 * static_cast<size_t>(worldRank());
    std::byte* mixed = worldRank() == 0 ? ordinary.data() : shared;
    std::byte* another = worldRank() == 0 ? second.data<std::byte>() : shared;
    for (const auto& [in, out] : {std::pair{shared, shared},
                                  {shared, shared + kBytes},
                                  {mixed, mixed},
                                  {another, another},
                                  {shared, ordinary.data()}}) {
      std::ranges::copy(own(inputs), in);
      comm.allreduce(in, out, kCount, {kBfloatSum.type, kBfloatSum.op});
      EXPECT_TRUE(sameValues(kBfloatSum.type, out, expected)) << name;
    }
  }
}

TEST(Allreduce, ASharedBufferOutlivesItsCommunicator) {
  const SharedBuffer buffer = connect().allocate(4096);
  buffer.data<int>()[1000] = 7;
  EXPECT_EQ(buffer.data<int>()[1000], 7);
  EXPECT_EQ(connect().allocate(0).size(), 0U);
}

TEST(Allreduce, FusedBuffersHaveTheBitsOfSeparateCalls) {
  std::vector<size_t> counts{3, 0, 100'000, 1};
  counts.resize(30, 15'001);  // More than one bundle holds.
  std::vector<Bytes> inputs;
  std::vector<Bytes> expected;
  for (const size_t count : counts) {
    const auto all = inputsOf(kBfloatSum.type, count, inputs.size());
    inputs.push_back(own(all));
    expected.push_back(expectedFold(kBfloatSum, all));
  }
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    std::vector<Bytes> outputs = inputs;
    std::vector<Buffer> buffers(counts.size());
    for (size_t i = 0; i < counts.size(); ++i) {
      buffers[i] = {(i % 2 == 0 ? inputs : outputs)[i].data(), outputs[i].data(), counts[i]};
    }
    comm.allreduce(buffers, {kBfloatSum.type, kBfloatSum.op});
    comm.allreduce(std::span<const Buffer>(), {kBfloatSum.type, kBfloatSum.op});
    for (size_t i = 0; i < counts.size(); ++i) {
      EXPECT_TRUE(sameValues(kBfloatSum.type, outputs[i].data(), expected[i])) << name << ' ' << i;
    }
    std::array halves{float16(1), float16(2)};
    comm.allreduce(
        std::array{Buffer{halves.data(), halves.data(), 1}, Buffer{&halves[1], &halves[1], 1}},
        {DataType::float16, Op::scaledSum, 0.25});
    EXPECT_EQ(float(halves[1]), static_cast<float>(worldSize()) / 2) << name;
  }
}

TEST(Allreduce, CasesThatOthersGetWrong) {
  ALLFOLD_NEED_RANKS(3);
  const auto pick = [](float a, float b, float c) {
    return std::array{a, b, c, 0.0F}[static_cast<size_t>(std::min(worldRank(), 3))];
  };
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    for (const size_t count : {1, 64, 100'000}) {
      std::vector<bfloat16> halves(count, bfloat16(pick(256, 1, 1)));
      comm.allreduce(halves.data(), halves.data(), count, Op::sum);
      EXPECT_EQ(float(halves.back()), 258) << name;
      std::vector<float> floats(count, pick(1e8F, 1, -1e8F));
      comm.allreduce(floats.data(), floats.data(), count, Op::sum);
      EXPECT_EQ(floats, std::vector<float>(count)) << name;
    }
    for (const float value : {40000.0F, 0x1p-24F}) {
      float16 half(value);
      comm.allreduce(&half, &half, 1, Op::avg);
      EXPECT_EQ(float(half), value) << name;
    }
    bool flag = true;
    comm.allreduce(&flag, &flag, 1, Op::sum);
    EXPECT_EQ(std::bit_cast<uint8_t>(flag), 1) << name;
    EXPECT_NO_THROW(comm.allreduce<float>(nullptr, nullptr, 0, Op::sum));
  }
}

TEST(Allreduce, BcubeWithBaseTwoSumsAnyNumberOfRanks) {
  Communicator comm =
      connect({.algorithm = Algorithm::bcube, .bcubeBase = 2, .sharedMemory = false});
  std::vector<int> ones(100, 1);
  comm.allreduce(ones.data(), ones.data(), ones.size(), Op::sum);
  EXPECT_EQ(ones, std::vector<int>(100, worldSize()));
}

template <typename T>
void checkHugeCount(size_t count) {
  std::vector<T> values(count);
  for (const auto& [name, options] : placements()) {
    for (size_t i = 0; i < count; ++i) {
      values[i] = static_cast<T>(i % 251 + 1);
    }
    connect(options).allreduce(values.data(), values.data(), count, Op::sum);
    const auto ranks = static_cast<size_t>(worldSize());
    size_t wrong = 0;
    for (size_t i = 0; i < count; ++i) {
      wrong += values[i] == static_cast<T>((i % 251 + 1) * ranks) ? 0 : 1;
    }
    EXPECT_EQ(wrong, 0U) << name;
  }
}

TEST(FullAllreduce, MoreElementsThanAnIntCounts) {
  checkHugeCount<uint8_t>((size_t{1} << 31) + 5);
}
TEST(FullAllreduce, MoreThan4GiB) {
  checkHugeCount<uint32_t>((size_t{1} << 30) + 77);
}

}  // namespace
}  // namespace allfold::test
