// Disagreements and bad arguments raise on every rank, write nothing, and leave things usable.
#include <allfold/custom.h>

#include "ranks/world.h"

namespace allfold::test {
namespace {

bool isLast() {
  return worldRank() == worldSize() - 1;
}
std::string lastRank() {
  return "rank " + std::to_string(worldSize() - 1);
}

class Agreement : public testing::Test {
 protected:
  static constexpr size_t kLarge = 300'000;

  template <typename Call>
  void expect(ErrorCode code, std::initializer_list<std::string_view> words, Call call) {
    for (Communicator& comm : comms_) {
      EXPECT_TRUE(fails(code, words, [&] { call(comm, data_.data()); })) << comm.describe();
      EXPECT_EQ(static_cast<size_t>(std::ranges::count(data_, 1.0F)), data_.size());
      EXPECT_TRUE(works(comm));
    }
  }

  void SetUp() override {
    for (const Placement& placement : placements()) {
      comms_.push_back(connect(placement.options));
    }
    comms_.push_back(connect({.algorithm = Algorithm::halvingDoubling}));
  }

 private:
  std::vector<Communicator> comms_;
  std::vector<float> data_ = std::vector<float>(kLarge, 1);
};

TEST_F(Agreement, MismatchesNameTwoRanksAndTheirValues) {
  ALLFOLD_NEED_RANKS(2);
  constexpr ErrorCode kCode = ErrorCode::mismatch;
  for (const size_t count : {size_t{0}, size_t{8}, kLarge}) {
    expect(kCode, {"count", "rank 0 has 64", lastRank() + " has " + std::to_string(count)},
           [&](Communicator& comm, float* p) {
             comm.allreduce(p, p, isLast() ? count : 64, Op::sum);
           });
    // NOLINTNEXTLINE(readability-non-const-parameter): it is the output too.
    expect(kCode, {"type", "float32", "int32"}, [&](Communicator& comm, float* p) {
      comm.allreduce(p, p, count, {isLast() ? DataType::int32 : DataType::float32, Op::sum});
    });
    expect(kCode, {"operation", "sum", "max"}, [&](Communicator& comm, float* p) {
      comm.allreduce(p, p, count, isLast() ? Op::max : Op::sum);
    });
    expect(kCode, {"root"},
           [&](Communicator& comm, float* p) { comm.broadcast(p, count, isLast() ? 1 : 0); });
    expect(kCode, {"collective", "allreduce", "barrier"}, [&](Communicator& comm, float* p) {
      isLast() ? comm.barrier() : comm.allreduce(p, p, count, Op::sum);
    });
  }
  expect(kCode, {"fused buffers"}, [](Communicator& comm, float* p) {
    const size_t split = isLast() ? 1 : 2;
    comm.allreduce(std::array{Buffer{p, p, split}, Buffer{p + 9, p + 9, 3 - split}},
                   {DataType::float32, Op::sum});
  });
  expect(kCode, {"count"}, [](Communicator& comm, float*) { comm.allocate(isLast() ? 1 : 2); });
}

TEST_F(Agreement, OneRanksBadArgumentRaisesOnAll) {
  constexpr ErrorCode kCode = ErrorCode::invalidArgument;
  for (const size_t count : {size_t{8}, kLarge / 2}) {
    expect(kCode, {lastRank(), "input is null"}, [&](Communicator& comm, float* p) {
      comm.allreduce(isLast() ? nullptr : p, p, count, Op::sum);
    });
    expect(kCode, {lastRank(), "overlaps"}, [&](Communicator& comm, float* p) {
      comm.allreduce(p, p + (isLast() ? 1 : 0), count, Op::sum);
    });
    expect(kCode, {lastRank(), "overflows"}, [&](Communicator& comm, float* p) {
      comm.allreduce(p, p, isLast() ? SIZE_MAX / 4 + 2 : count, Op::sum);
    });
    expect(kCode, {"root"},
           [&](Communicator& comm, float* p) { comm.reduce(p, p, count, Op::sum, comm.size()); });
  }
  expect(kCode, {"overlaps"}, [](Communicator& comm, float* p) {
    comm.allreduce(std::array{Buffer{p, p, 4}, Buffer{p + 3, p + 9, 4}},
                   {DataType::float32, Op::sum});
  });
  expect(ErrorCode::system, {"memory"},
         [](Communicator& comm, float*) { comm.allocate(size_t{1} << 50); });
}

TEST_F(Agreement, AbsurdArgumentsAreRefused) {
  expect(ErrorCode::invalidArgument, {lastRank(), "input"}, [](Communicator& comm, float* data) {
    auto* bytes = reinterpret_cast<char*>(data);
    comm.allreduce(bytes, bytes, isLast() ? size_t{1} << 62 : 1, {DataType::int8, Op::sum});
  });
  // NOLINTNEXTLINE(readability-non-const-parameter): it is the output too.
  expect(ErrorCode::invalidArgument, {"factor"}, [](Communicator& comm, float* data) {
    comm.allreduce(data, data, 1, {DataType::float32, Op::scaledSum, 1e300});
  });
}

TEST_F(Agreement, ATypedPointerMustSuitTheReduction) {
  static const Reduction onFloats =
      registerReducer<float>("on floats", Commutes::yes, std::plus<>());
  for (const Reduction& reduction : {onFloats, Reduction(DataType::float32, Op::sum)}) {
    expect(ErrorCode::invalidArgument, {"float64", "float32"},
           [&](Communicator& comm, float* data) {
             auto* doubles = reinterpret_cast<double*>(data);
             isLast() ? comm.allreduce(doubles, doubles, 4, reduction)
                      : comm.allreduce(data, data, 4, reduction);
           });
    expect(ErrorCode::invalidArgument, {"float64"}, [&](Communicator& comm, float* data) {
      const View<double> doubles(reinterpret_cast<double*>(data), {4}, {1});
      comm.reduceAsync(doubles, doubles, reduction, 0).wait();
    });
    // Untyped pointers and storage are taken at their word.
    Communicator comm = connect();
    float value = 1;
    const auto through = [&](auto* pointer) { comm.allreduce(pointer, pointer, 1, reduction); };
    through(static_cast<void*>(&value));
    through(reinterpret_cast<std::byte*>(&value));
    through(reinterpret_cast<uint32_t*>(&value));
    EXPECT_EQ(value, static_cast<float>(worldSize() * worldSize() * worldSize()));
  }
}

TEST(Creation, RefusesAnAlgorithmThatBreaksThePromises) {
  EXPECT_TRUE(refuses({lastRank(), "ring", "relaxed"}, [] {
    connect({.algorithm = isLast() ? Algorithm::ring : Algorithm::automatic});
  }));
}

TEST(Creation, RefusesUnequalSettings) {
  ALLFOLD_NEED_RANKS(2);
  EXPECT_TRUE(fails(ErrorCode::mismatch, {"mode", lastRank()},
                    [] { connect({.mode = isLast() ? Mode::relaxed : Mode::exact}); }));
  EXPECT_TRUE(fails(ErrorCode::mismatch, {"bcube:2", "bcube:8"}, [] {
    connect({.algorithm = Algorithm::bcube, .bcubeBase = isLast() ? 2 : 8});
  }));
  Communicator comm = connect({.sharedMemory = !isLast(), .glooSyncPairs = !isLast()});
  EXPECT_TRUE(works(comm));
}

TEST(Creation, FindsTheRealHosts) {
  const char* hosts = std::getenv("EXPECTED_HOSTS");
  const std::string expected = std::string(" on ") + (hosts != nullptr ? hosts : "1") + " host";
  EXPECT_NE(connect().describe().find(expected), std::string::npos);
}

TEST(Creation, LogsItsChoicesOnlyIfAsked) {
  ALLFOLD_NEED_RANKS(2);
  for (const bool log : {false, true}) {
    testing::internal::CaptureStderr();
    Communicator comm =
        connect({.algorithm = Algorithm::halvingDoubling, .sharedMemory = false, .log = log});
    const bool worked = works(comm);
    const std::string text = testing::internal::GetCapturedStderr();
    EXPECT_TRUE(worked);
    EXPECT_EQ(text.find(comm.describe()) != std::string::npos, log) << text;
    EXPECT_EQ(text.find("halving-doubling in segments") != std::string::npos,
              log && comm.rank() == 0);
  }
}

}  // namespace
}  // namespace allfold::test
