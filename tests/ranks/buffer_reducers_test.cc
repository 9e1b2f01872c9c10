#include <allfold/reduce.h>

#include <numeric>
#include <random>

#include "../../mpi_examples/custom/whole_buffers.h"
#include "ranks/world.h"

namespace allfold::test {
namespace {

using Floats = std::vector<float>;

const Reduction& adasum() {
  static const Reduction reducer = registerAdasum();
  return reducer;
}

Floats gradientOf(int rank, size_t count) {
  std::minstd_rand random(static_cast<unsigned>(rank) + 1);
  Floats values(count);
  for (size_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>(i % 7) + static_cast<float>(random() % 2001) / 100 - 10;
  }
  return values;
}

// From the paper's formula. The tree's left half is the largest power of two below its size.
Floats plainAdasum(int first, int ranks, size_t count) {
  if (ranks == 1) {
    return gradientOf(first, count);
  }
  const auto half = static_cast<int>(std::bit_ceil(static_cast<unsigned>(ranks)) / 2);
  Floats a = plainAdasum(first, half, count);
  const Floats b = plainAdasum(first + half, ranks - half, count);
  const auto dot = [](const Floats& x, const Floats& y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0, std::plus<>(),
                              [](double p, double q) { return p * q; });
  };
  const double ofA = 1 - dot(a, b) / (2 * dot(a, a));
  const double ofB = 1 - dot(a, b) / (2 * dot(b, b));
  std::ranges::transform(a, b, a.begin(),
                         [&](float x, float y) { return static_cast<float>(ofA * x + ofB * y); });
  return a;
}

// Scores repeat, so that ties show the order of the ranks.
std::vector<Scored> bestOf(int rank, size_t count) {
  std::minstd_rand random(static_cast<unsigned>(rank) + 1);
  std::vector<Scored> best(count);
  float score = 0;
  for (size_t i = 0; i < count; ++i) {
    score -= static_cast<float>(random() % 2);
    best[i] = {score, static_cast<int32_t>(i) * worldSize() + rank};
  }
  return best;
}

void checkExamples(Communicator& comm, size_t count) {
  static const Reduction topK = registerTopK();
  SCOPED_TRACE(count);
  Floats values = gradientOf(worldRank(), count);
  comm.allreduce(values.data(), values.data(), count, adasum());
  EXPECT_TRUE(values == plainAdasum(0, worldSize(), count));

  const std::vector<Scored> own = bestOf(worldRank(), count);
  std::vector<Scored> best(count);
  comm.allreduceAsync(own.data(), best.data(), count, topK).wait();
  std::vector<Scored> all;
  for (int rank = 0; rank < worldSize(); ++rank) {
    std::ranges::copy(bestOf(rank, count), std::back_inserter(all));
    std::ranges::stable_sort(all, std::greater<>(), &Scored::score);
    all.resize(count);
  }
  EXPECT_TRUE(best == all);
}

TEST(BufferReducers, AdasumAndTopKGiveThePlainResults) {
  for (const auto& [name, options] : placements()) {
    SCOPED_TRACE(name);
    Communicator comm = connect(options);
    for (const size_t count : std::array<size_t, 4>{0, 10, 10'000, 100'003}) {
      checkExamples(comm, count);
    }
  }
}

TEST(FullBufferReducers, TakeTenMillionElements) {
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    checkExamples(comm, 1'000'000);
    checkExamples(comm, 10'000'000);
  }
}

TEST(BufferReducers, WorkInEveryFormOfAllreduceAndReduce) {
  Communicator comm = connect(placements().back().options);
  const Floats in = gradientOf(worldRank(), 50);
  const Floats expected = plainAdasum(0, worldSize(), 50);
  for (int root = 0; root < worldSize(); ++root) {
    Floats out(50);
    comm.reduce(in.data(), out.data(), 50, adasum(), root);
    EXPECT_EQ(out, root == worldRank() ? expected : Floats(50));
  }

  Floats spread(100);
  comm.allreduce(View<const float>(in.data(), {50}, {1}), View<float>(spread.data(), {50}, {2}),
                 adasum());
  EXPECT_EQ(spread[98], expected[49]);

  Floats first(50);
  Floats second(20);
  const std::array<Buffer, 3> fused{
      {{in.data(), first.data(), 50}, {nullptr, nullptr, 0}, {in.data(), second.data(), 20}}};
  comm.allreduce(fused, adasum());
  EXPECT_EQ(first, expected);
  EXPECT_EQ(second, plainAdasum(0, worldSize(), 20));
}

TEST(BufferReducers, AreRefusedWhereTheyWouldGetParts) {
  Communicator comm = connect();
  Floats values(static_cast<size_t>(worldSize()), 1);
  EXPECT_TRUE(refuses({"adasum", "whole buffers"},
                      [&] { comm.reduceScatter(values.data(), values.data(), 1, adasum()); }));
  const std::array<const void*, 2> sources{values.data(), values.data()};
  EXPECT_TRUE(refuses({"whole buffers"}, [&] { fold(values.data(), sources, 1, adasum()); }));
  EXPECT_TRUE(works(comm));
}

TEST(BufferReducers, ReportAMismatchAndAnExceptionOnAllRanks) {
  ALLFOLD_NEED_RANKS(2);
  static const Reduction throwing = registerBufferReducer<float>(
      "throws on buffers", Commutes::yes,
      [](std::span<float>, std::span<const float>) { throw std::runtime_error("no norm"); });
  Communicator comm = connect();
  Floats values(5, 1);
  EXPECT_TRUE(fails(ErrorCode::mismatch, {}, [&] {
    comm.allreduce(values.data(), values.data(), worldRank() == 1 ? 4 : 5, adasum());
  }));
  EXPECT_EQ(values, Floats(5, 1));
  EXPECT_TRUE(fails(ErrorCode::system, {"no norm"},
                    [&] { comm.allreduce(values.data(), values.data(), 5, throwing); }));
  EXPECT_TRUE(works(comm));
}

}  // namespace
}  // namespace allfold::test
