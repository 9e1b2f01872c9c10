#include <allfold/exact.h>

#include <random>

#include "ranks/world.h"
#include "support/exact_reference.h"

namespace allfold::test {
namespace {

template <typename T>
void expectSameOnAnySplit(Communicator& comm, uint64_t seed) {
  const size_t count = seed * seed * 20;
  const std::vector<T> x = hardTerms<T>(count, seed);
  const std::vector<T> y = hardTerms<T>(count, 3 * seed);
  std::mt19937_64 random(seed);
  std::vector<size_t> cuts{0, count};
  for (int rank = 1; rank < comm.size(); ++rank) {
    cuts.push_back(random() % 3 == 0 ? 0 : random() % (count + 1));  // Some ranks hold nothing.
  }
  std::ranges::sort(cuts);
  const size_t first = own(cuts);
  const size_t length = cuts[static_cast<size_t>(comm.rank()) + 1] - first;
  const T* mine = length > 0 ? &x[first] : nullptr;
  EXPECT_TRUE(sameNumber(exactSum(comm, mine, length), exactReference<T>(x)));
  EXPECT_TRUE(sameNumber(exactDot(comm, mine, y.data() + first, length), exactReference<T>(x, y)));
}

TEST(Exact, SumsAndDotsDoNotDependOnTheSplit) {
  for (auto [name, options] : placements()) {
    SCOPED_TRACE(name);
    options.mode = name == "uneven" ? Mode::relaxed : Mode::exact;
    Communicator comm = connect(options);
    for (uint64_t seed = 0; seed < 12; ++seed) {
      expectSameOnAnySplit<double>(comm, seed);
      expectSameOnAnySplit<float>(comm, seed);
    }
  }
}

TEST(Exact, RanksThatHoldNothingKeepAZerosSign) {
  Communicator comm = connect();
  const double zero = -0.0;
  EXPECT_TRUE(sameNumber(exactSum(comm, &zero, comm.rank() == 0 ? 1 : 0), -0.0));
  EXPECT_TRUE(sameNumber(exactSum(comm, &zero, 0), 0.0));
}

TEST(Exact, AccumulatorsAreElements) {
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    std::vector<ExactSum> sums(500);
    for (size_t i = 0; i < sums.size(); ++i) {
      sums[i].add(comm.rank() == 0 ? 1e300 : 0);
      sums[i].add(static_cast<double>(i));
      sums[i].add(comm.rank() == comm.size() - 1 ? -1e300 : 0);
    }
    comm.allreduce(sums.data(), sums.data(), sums.size(), ExactSum::reduction());
    for (size_t i = 0; i < sums.size(); ++i) {
      EXPECT_EQ(sums[i].round(), static_cast<double>(i) * comm.size()) << name;
    }
  }
}

TEST(Exact, WaitsForTheCallThatWritesItsTerms) {
  Communicator comm = connect();
  std::vector<double> x(300'000, 1);
  const Request request = comm.allreduceAsync(x.data(), x.data(), x.size(), Op::sum);
  EXPECT_EQ(exactSum(comm, x.data(), x.size()), 300'000 * comm.size() * comm.size());
}

TEST(Exact, MistakesAreErrorsOnAllRanks) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect();
  const double x = 1;
  const float narrow = 1;
  const bool odd = comm.rank() == 1;
  EXPECT_TRUE(refuses({"on rank 1", "null"}, [&] { exactSum(comm, odd ? nullptr : &x, 1); }));
  EXPECT_TRUE(fails(ErrorCode::mismatch, {"exactSum of floats", "exactSum of doubles"},
                    [&] { odd ? exactSum(comm, &narrow, 1) : exactSum(comm, &x, 1); }));
  EXPECT_TRUE(fails(ErrorCode::mismatch, {"exactDot", "exactSum"},
                    [&] { odd ? exactDot(comm, &x, &x, 1) : exactSum(comm, &x, 1); }));
  EXPECT_EQ(exactSum(comm, &x, 1), comm.size());
}

}  // namespace
}  // namespace allfold::test
