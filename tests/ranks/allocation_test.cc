// A rank that cannot allocate must never answer one call with its next.
#include <allfold/exact.h>

#include "ranks/allocation_trials.h"
#include "support/allocations.h"
#include "support/reducers.h"

namespace allfold::test {
namespace {

using namespace std::chrono_literals;

constexpr int kFailingRank = 1;

/// Empty if the call returned. Copying an Error allocates nothing.
struct Attempt {
  std::optional<Error> error;
  bool right = false;
  bool foreignException = false;
};

template <typename Call>
Attempt attempt(Call call) {
  Attempt result;
  try {
    result.right = call();
  } catch (const Error& error) {
    result.error = error;
  } catch (...) {
    result.foreignException = true;
  }
  return result;
}

void check(const Attempt& one, std::optional<ErrorCode> refusal) {
  EXPECT_FALSE(one.foreignException);
  if (!one.error) {
    EXPECT_TRUE(one.right && !refusal) << "a wrong result";
    return;
  }
  const ErrorCode code = one.error->code();
  const bool blames = one.error->rank() == kFailingRank;
  EXPECT_TRUE(code == refusal ||
              (worldRank() == kFailingRank
                   ? code == ErrorCode::system
                   : blames && (code == ErrorCode::remote || code == ErrorCode::system)))
      << static_cast<int>(code) << ": " << one.error->what();
}

/// Runs `trial` until it allocates too little to reach the failure.
template <typename Trial>
void sweep(Trial trial) {
  Communicator observer = connect();
  for (const bool forGood : {false, true}) {
    int happened = 1;
    for (long index = 0; happened != 0; ++index) {
      SCOPED_TRACE(testing::Message() << "allocation " << index << (forGood ? " and on" : ""));
      happened = trial(
          [&](std::optional<FailingAllocation>& failing) {
            if (worldRank() == kFailingRank) {
              spareOtherThreads();
              failing.emplace(index, forGood);
            }
          },
          observer);
      observer.allreduce(&happened, &happened, 1, Op::max);
    }
  }
}

bool failureHappened() {
  return worldRank() == kFailingRank && FailingAllocation::happened();
}

// MPI may not be able to cancel a message, so the buffers outlive every trial.
constexpr size_t kLarge = 70'000;
std::array<int, 9 * kLarge> givenValues;
std::array<int, 9 * kLarge> gotValues;

const int* give(int value) {
  givenValues.fill(value);
  gotValues.fill(0);
  return givenValues.data();
}

bool got(int value, size_t count) {
  return std::cmp_equal(std::count(gotValues.data(), gotValues.data() + count, value), count);
}

void failInEachPlacement(const TrialCall& call, std::optional<ErrorCode> refusal = {}) {
  for (const auto& [name, options] : placements()) {
    if (name != "round robin" && name != "uneven") {
      SCOPED_TRACE(name);
      failEachAllocation(options, call, refusal);
    }
  }
}

TEST(Allocations, Allreduce) {
  for (const size_t count : {size_t{1}, kLarge}) {
    failInEachPlacement([=](Communicator& comm, int value) {
      comm.allreduce(give(value), gotValues.data(), count, Op::sum);
      return got(value * comm.size(), count);
    });
  }
}

TEST(Allocations, OtherCollectives) {
  failInEachPlacement([](Communicator& comm, int value) {
    comm.reduceScatter(give(value), gotValues.data(), kLarge, Op::sum);
    bool right = got(value * comm.size(), kLarge);
    comm.allgather(give(value), gotValues.data(), kLarge);
    right = right && got(value, kLarge * static_cast<size_t>(comm.size()));
    comm.reduce(give(value), gotValues.data(), kLarge, Op::sum, 0);
    right = right && (comm.rank() != 0 || got(value * comm.size(), kLarge));
    gotValues.fill(comm.rank() == kFailingRank ? value : 0);
    comm.broadcast(gotValues.data(), kLarge, kFailingRank);
    comm.barrier();
    return right && got(value, kLarge);
  });
}

TEST(Allocations, VariableCounts) {
  const std::vector<size_t> counts(static_cast<size_t>(worldSize()), kLarge);
  failInEachPlacement([&](Communicator& comm, int value) {
    comm.alltoallv(give(value), gotValues.data(), counts, counts);
    return got(value, kLarge * counts.size());
  });
}

TEST(AllocationsInSetUp, Split) {
  failEachAllocation({}, [](Communicator& comm, int value) {
    comm.split(0, 0).allreduce(give(value), gotValues.data(), 1, Op::sum);
    return got(value * comm.size(), 1);
  });
}

TEST(Allocations, Fused) {
  failInEachPlacement([](Communicator& comm, int value) {
    const std::array<Buffer, 2> buffers{
        {{give(value), gotValues.data(), 5}, {&givenValues[5], &gotValues[5], 7}}};
    comm.allreduce(buffers, {DataType::int32, Op::sum});
    return got(value * comm.size(), 12);
  });
}

TEST(Allocations, Asynchronous) {
  failInEachPlacement([](Communicator& comm, int value) {
    const std::array<Buffer, 1> buffers{{{give(value), gotValues.data(), 5}}};
    Request fused = comm.allreduceAsync(buffers, {DataType::int32, Op::sum});
    Request plain = comm.allreduceAsync(&givenValues[5], &gotValues[5], 7, Op::sum);
    fused.wait();
    plain.wait();
    return got(value * comm.size(), 12);
  });
}

TEST(Allocations, ViewsAndCustomReducers) {
  const Reduction& picky = throwsOnPoison();
  failInEachPlacement([&](Communicator& comm, int value) {
    comm.allreduce(View<const int>(give(value), {10, 3}, {8, 2}),
                   View<int>(gotValues.data(), {30}, {1}), picky);
    return got(value * comm.size(), 30);
  });
}

// The barrier shows every rank a failure that came after its own messages.
TEST(Allocations, SendsAndReceives) {
  failInEachPlacement([](Communicator& comm, int value) {
    Request send = comm.sendAsync(give(value), 5, (comm.rank() + 1) % comm.size());
    comm.receive(gotValues.data(), 5, (comm.rank() + comm.size() - 1) % comm.size());
    send.wait();
    comm.barrier();
    return got(value, 5);
  });
}

TEST(Allocations, WholeBuffers) {
  static const Reduction sum =
      registerBufferReducer<int>("sum of buffers", Commutes::yes,
                                 [](std::span<int> left, std::span<const int> right) noexcept {
                                   std::ranges::transform(left, right, left.begin(), std::plus<>());
                                 });
  failInEachPlacement([](Communicator& comm, int value) {
    comm.allreduce(give(value), gotValues.data(), 5, sum);
    return got(value * comm.size(), 5);
  });
}

TEST(Allocations, ExactSums) {
  failInEachPlacement([](Communicator& comm, int value) {
    const double term = value;
    return exactSum(comm, &term, 1) == value * comm.size();
  });
}

TEST(Allocations, SharedBuffers) {
  failInEachPlacement([](Communicator& comm, int value) {
    const SharedBuffer buffer = comm.allocate(static_cast<size_t>(value) * sizeof(int));
    *buffer.data<int>() = value;
    comm.allreduce(buffer.data<int>(), buffer.data<int>(), 1, Op::sum);
    return *buffer.data<int>() == value * comm.size();
  });
}

TEST(Allocations, WhileMakingAnError) {
  failInEachPlacement(
      [](Communicator& comm, int value) {
        comm.allreduce(give(value), gotValues.data(), comm.rank() == 0 ? 1 : 2, Op::sum);
        return false;
      },
      ErrorCode::mismatch);
  for (const int culprit : {0, kFailingRank}) {
    failInEachPlacement(
        [=](Communicator& comm, int value) {
          comm.allreduce(comm.rank() == culprit ? nullptr : give(value), gotValues.data(), 1,
                         Op::sum);
          return false;
        },
        ErrorCode::invalidArgument);
  }
}

// A failed fromGloo() may close the context, so tests/jobs has Gloo's.
TEST(AllocationsInSetUp, OverMpi) {
  for (Placement placement : placements()) {
    SCOPED_TRACE(placement.name);
    placement.options.timeout = 20s;
    sweep([&](auto arm, Communicator& observer) {
      std::optional<Communicator> comm;
      std::optional<FailingAllocation> failing;
      arm(failing);
      const Attempt made = attempt([&] {
        comm = connect(placement.options);
        comm->allreduce(give(1), gotValues.data(), 1, Op::sum);
        return got(comm->size(), 1);
      });
      failing.reset();
      check(made, {});
      observer.barrier();
      return failureHappened();
    });
  }
}

}  // namespace

void failEachAllocation(const Options& options, const TrialCall& call,
                        std::optional<ErrorCode> refusal) {
  Options bounded = options;
  bounded.timeout = 20s;
  sweep([&](auto arm, Communicator& observer) {
    Communicator comm = connect(bounded);
    observer.barrier();
    std::optional<FailingAllocation> failing;
    arm(failing);
    const Attempt first = attempt([&] { return call(comm, 1); });
    const Attempt second = attempt([&] { return call(comm, 100); });
    failing.reset();
    check(first, refusal);
    check(second, refusal);
    observer.barrier();
    return failureHappened();
  });
}

}  // namespace allfold::test
