#include "ranks/world.h"
#include "support/reducers.h"

namespace allfold::test {
namespace {

bool inRankOrder(std::span<const Trail> trails) {
  return std::ranges::all_of(
      trails, [](Trail trail) { return trail.digits == Trail::ofAll(worldSize()).digits; });
}

void checkEveryCollective(Communicator& comm, size_t count) {
  const std::vector in(count * static_cast<size_t>(comm.size()), Trail::of(comm.rank()));
  std::vector out(5, std::vector<Trail>(count));
  comm.allreduce(in.data(), out[0].data(), count, appendTrails());
  comm.reduceScatter(in.data(), out[1].data(), count, appendTrails());
  comm.allreduceAsync(std::array{Buffer{in.data(), out[2].data(), count}}, appendTrails()).wait();
  comm.allreduce(View(in.data(), {count}, {0}), View(&out[3].back(), {count}, {-1}),
                 appendTrails());
  comm.reduce(in.data(), out[4].data(), count, appendTrails(), 0);
  out.resize(comm.rank() == 0 ? 5 : 4);
  EXPECT_TRUE(std::ranges::all_of(out, inRankOrder));

  const auto inputs = inputsOf(DataType::bfloat16, count);
  Bytes data = own(inputs);
  comm.allreduce(data.data(), data.data(), count, wideMean());
  EXPECT_TRUE(sameValues(DataType::bfloat16, data.data(),
                         expectedFold({DataType::bfloat16, Op::avg}, inputs)));
}

TEST(Custom, KeepsTheOneOrderInEveryCollectiveAlgorithmAndMode) {
  for (const char* algorithm : {"auto", "halving-doubling", "hierarchical", "ring"}) {
    for (auto [name, options] : placements()) {
      SCOPED_TRACE(name + ", " + algorithm);
      parseAlgorithm(algorithm, options);
      options.mode = options.algorithm == Algorithm::halvingDoubling ? Mode::exact : Mode::relaxed;
      Communicator comm = connect(options);
      checkEveryCollective(comm, 3);
      checkEveryCollective(comm, 20'001);
    }
  }
}

TEST(Custom, DifferentReducersAreAMismatch) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect();
  const bool first = comm.rank() == 0;
  const Reduction picky = throwsOnPoison();
  const Reduction own =
      registerReducer<int>(first ? "mine" : "yours", Commutes::yes, std::plus<>());
  int value = 1;
  const auto with = [&](const Reduction& reduction) {
    comm.allreduce(&value, &value, 1, reduction);
  };
  EXPECT_TRUE(fails(ErrorCode::mismatch, {"'picky'", "sum"},
                    [&] { with(first ? picky : Reduction(DataType::int32, Op::sum)); }));
  EXPECT_TRUE(fails(ErrorCode::mismatch, {own.name(), "lacks"}, [&] { with(own); }));
  EXPECT_EQ(value, 1);
}

TEST(Custom, AnExceptionOnOneRankIsAnErrorOnAll) {
  ALLFOLD_NEED_RANKS(2);
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    for (const size_t count : {1, 300'000}) {
      std::vector<int> data(count, 1);
      data.back() = comm.rank() == 0 ? kPoison : 1;
      int* p = data.data();
      EXPECT_TRUE(fails(ErrorCode::system, {"'picky' threw: poisoned"}, [&] {
        comm.allreduceAsync(p, p, count, throwsOnPoison()).wait();
      })) << name;
      std::ranges::fill(data, 1);
      comm.allreduce(p, p, count, throwsOnPoison());
      EXPECT_EQ(data.back(), comm.size()) << name;
    }
  }
}

}  // namespace
}  // namespace allfold::test
