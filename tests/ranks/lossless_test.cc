// Packing between hosts: the same bits as without it, in fewer bytes.
#include <allfold/custom.h>

#include <gtest/gtest.h>

#include <complex>
#include <cstring>
#include <map>
#include <random>

#include "comm/adapter.h"
#include "ranks/world.h"
#include "support/variable.h"

namespace allfold::test {
namespace {

Communicator connectWith(Options options, std::optional<Compression> compression) {
  options.compression = compression;
  return connect(options);
}

/// Edge cases, then zeros, then values of one size.
Bytes packableValues(DataType type, size_t count, int rank) {
  Bytes values = randomValues(type, std::min<size_t>(count, 2000), 50 + rank);
  const size_t size = sizeOf(type);
  values.resize(count * size);
  std::mt19937_64 random(rank);
  for (size_t at = count / 2 * size; at < values.size(); ++at) {
    values[at] = (at + 1) % std::min<size_t>(size, 8) == 0 ? std::byte{0x3c} : std::byte(random());
  }
  return values;
}

using Collective = std::function<void(Communicator&, const void* in, void* out)>;

std::map<std::string, Collective> collectivesOn(DataType type, size_t block) {
  const size_t all = block * static_cast<size_t>(worldSize());
  const Reduction sum(type, Op::sum);
  const int root = worldSize() - 1;
  std::vector<size_t> counts(static_cast<size_t>(worldSize()), block / 3);
  counts.front() = 0;
  counts.back() = block;
  // clang-format off
  return {
      {"allreduce", [=](auto& comm, auto in, auto out) { comm.allreduce(in, out, all - 1, sum); }},
      {"reduce", [=](auto& comm, auto in, auto out) { comm.reduce(in, out, all, sum, root); }},
      {"reduceScatter", [=](auto& comm, auto in, auto out) { comm.reduceScatter(in, out, block, sum); }},
      {"reduceScatterv", [=](auto& comm, auto in, auto out) { comm.reduceScatterv(in, out, counts, sum); }},
      {"allgather", [=](auto& comm, auto in, auto out) { comm.allgather(in, out, block, type); }},
      {"allgatherv", [=](auto& comm, auto in, auto out) { comm.allgatherv(in, out, counts, type); }},
      {"gather", [=](auto& comm, auto in, auto out) { comm.gather(in, out, block, type, root); }},
      {"scatter", [=](auto& comm, auto in, auto out) { comm.scatter(in, out, block, type, root); }},
      {"alltoall", [=](auto& comm, auto in, auto out) { comm.alltoall(in, out, block, type); }},
      {"broadcast", [=](auto& comm, auto in, auto out) {
         std::memcpy(out, in, all * sizeOf(type));
         comm.broadcast(out, all, type, root);
       }}};
  // clang-format on
}

/// The result, and the bytes that all ranks have sent for it.
std::pair<Bytes, uint64_t> outcomeOf(Communicator& comm, const Collective& call, const Bytes& in) {
  const detail::Transport& network = detail::Adapter::networkOf(comm);
  Bytes out(in.size());
  const uint64_t before = network.sent().bytes;
  call(comm, in.data(), out.data());
  uint64_t sent = network.sent().bytes - before;
  comm.allreduce(&sent, &sent, 1, Op::sum);
  return {out, sent};
}

TEST(Lossless, EachCollectiveHasTheSameBitsInFewerBytes) {
  ALLFOLD_NEED_RANKS(2);
  const Variable latency("ALLFOLD_LATENCY", "20us");
  const Variable bandwidth("ALLFOLD_BANDWIDTH", "1Gbit");
  for (const auto& [place, options] : placements()) {
    Communicator plain = connectWith(options, Compression::none);
    Communicator packed = connectWith(options, Compression::automatic);
    if (plain.describe().find(" on 1 host") != std::string::npos) {
      continue;
    }
    for (const auto& [type, block] : {std::pair{DataType::bfloat16, 150'001},
                                      {DataType::float16, 40'000},
                                      {DataType::float32, 33'333},
                                      {DataType::complex128, 9'001}}) {
      const Bytes in = packableValues(type, size_t{1} * block * worldSize(), worldRank());
      for (const auto& [collective, call] : collectivesOn(type, block)) {
        SCOPED_TRACE(testing::Message() << place << ", " << collective << " of " << name(type));
        const auto [expected, plainBytes] = outcomeOf(plain, call, in);
        const auto [result, packedBytes] = outcomeOf(packed, call, in);
        EXPECT_TRUE(result == expected);
        EXPECT_LT(packedBytes, plainBytes);
      }
    }
  }
}

bool packs(Communicator comm, DataType type = DataType::float32) {
  Bytes values(400'000 * sizeOf(type));
  comm.allreduce(static_cast<void*>(values.data()), static_cast<void*>(values.data()), 400'000,
                 {type, Op::sum});
  return comm.describeLastCall().find("packing saved") != std::string::npos;
}

TEST(Lossless, IsOnWhereItPaysOrIsAskedFor) {
  ALLFOLD_NEED_RANKS(2);
  const Variable unset("ALLFOLD_COMPRESS", "");
  const Options apart{.sharedMemory = false};
  const auto onRank1 = [](Compression compression) {
    return worldRank() == 1 ? std::optional(compression) : std::nullopt;
  };
  {
    const Variable fast("ALLFOLD_BANDWIDTH", "25Gbit");
    EXPECT_FALSE(packs(connect(apart)));
    EXPECT_TRUE(packs(connectWith(apart, onRank1(Compression::lossless))));
  }
  const Variable slow("ALLFOLD_BANDWIDTH", "1Gbit");
  EXPECT_TRUE(packs(connect(apart)));
  EXPECT_FALSE(packs(connect(apart), DataType::int32));
  EXPECT_FALSE(packs(connectWith(apart, onRank1(Compression::none))));
}

template <size_t kBytes>
void expectBytewiseSums(Communicator& comm) {
  using Sum = std::array<uint8_t, kBytes>;
  static const Reduction reduction = registerReducer<std::complex<double>>(
      "sum of " + std::to_string(kBytes) + " bytes", Commutes::yes,
      [](std::complex<double> value) { return Sum{static_cast<uint8_t>(value.real())}; },
      [](Sum a, Sum b) { return Sum{static_cast<uint8_t>(a[0] + b[0])}; },
      [](Sum sum) { return std::complex<double>(sum[0]); });
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed)
  std::vector<std::complex<double>> values(size_t{1} << 18);
  std::ranges::generate(values, [&] { return static_cast<double>(random() % 256); });
  std::vector<std::complex<double>> expected(values.size());
  std::ranges::transform(values, expected.begin(), [](std::complex<double> value) {
    return static_cast<double>(static_cast<int>(value.real()) * worldSize() % 256);
  });
  comm.allreduce(values.data(), values.data(), values.size(), reduction);
  EXPECT_TRUE(values == expected) << kBytes;
}

TEST(Lossless, TakesAccumulatorsThatAreNoFloats) {
  ALLFOLD_NEED_RANKS(3);
  Communicator comm =
      connectWith({.hostId = std::to_string(worldRank() / 2)}, Compression::lossless);
  expectBytewiseSums<1>(comm);
  expectBytewiseSums<3>(comm);
}

TEST(Lossless, SendsArriveWholeWhetherOrNotTheyShrink) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connectWith({.sharedMemory = false}, Compression::lossless);
  const int next = (worldRank() + 1) % worldSize();
  const int previous = (worldRank() + worldSize() - 1) % worldSize();
  for (const DataType type : {DataType::bfloat16, DataType::float64}) {
    for (const size_t count : {100, 700, 70'001, 2'000'003}) {
      const Bytes in = packableValues(type, count, worldRank());
      Bytes out(in.size());
      comm.send(static_cast<const void*>(in.data()), count, type, next);
      EXPECT_EQ(comm.receive(static_cast<void*>(out.data()), count, type, previous), count);
      EXPECT_TRUE(out == packableValues(type, count, previous)) << name(type) << ' ' << count;
    }
  }
}

}  // namespace
}  // namespace allfold::test
