// Errors reach the communicator's handler. Suites whose names start with Apart need a run of their
// own.
#include <cstdlib>
#include <numeric>
#include <system_error>
#include <thread>

#include "preload/harness.h"

namespace allfold::test {
namespace {

using namespace std::chrono_literals;

TEST(Errors, RanksThatDisagreeAllGetOne) {
  const bool odd = worldRank() == 1;
  const std::vector<int> in(64 * static_cast<size_t>(worldSize()), 1);
  std::vector<int> out(64, -1);
  const auto expectError = [&](std::initializer_list<std::string_view> words, auto function,
                               int count, MPI_Datatype datatype, MPI_Op op) {
    onADuplicate([&](MPI_Comm comm) {
      const int status = odd ? function(in.data(), out.data(), count, datatype, op, comm)
                             : MPI_Allreduce(in.data(), out.data(), 64, MPI_INT, MPI_SUM, comm);
      EXPECT_TRUE(isError(status, MPI_ERR_NOT_SAME, words));
      EXPECT_EQ(out, std::vector(64, -1));
      EXPECT_TRUE(takes(comm));
    });
  };
  expectError({"type", "float32", "int32"}, MPI_Allreduce, 64, MPI_FLOAT, MPI_SUM);
  expectError({"operation", "sum", "max"}, MPI_Allreduce, 64, MPI_INT, MPI_MAX);
  expectError({"count", "rank 0 has 64, rank 1 has 8"}, MPI_Allreduce, 8, MPI_INT, MPI_SUM);
  expectError({"count", "rank 1 has 0"}, MPI_Allreduce, 0, MPI_INT, MPI_SUM);
  expectError({"collective"}, MPI_Reduce_scatter_block, 64, MPI_INT, MPI_SUM);
}

std::vector<std::pair<MPI_Comm, int>> raised;

// MPI fixes the signature.
// NOLINTNEXTLINE(readability-non-const-parameter,modernize-avoid-variadic-functions)
void record(MPI_Comm* comm, int* code, ...) {
  raised.emplace_back(*comm, *code);
}

int disagree(MPI_Comm comm) {
  std::array data{1, 2};
  return MPI_Allreduce(MPI_IN_PLACE, data.data(), worldRank() == 0 ? 1 : 2, MPI_INT, MPI_SUM, comm);
}

TEST(Errors, TheHandlerOfTheMomentRunsOnce) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(record, &handler);
  onADuplicate([&](MPI_Comm comm) {
    MPI_Comm_set_errhandler(comm, handler);
    raised.clear();
    const int status = disagree(comm);
    EXPECT_TRUE(isError(status, MPI_ERR_NOT_SAME));
    EXPECT_EQ(raised, std::vector({std::pair(comm, status)}));
  });
  MPI_Errhandler_free(&handler);
}

// NOLINTNEXTLINE(readability-non-const-parameter,modernize-avoid-variadic-functions)
void throwCode(MPI_Comm* /*comm*/, int* code, ...) {
  throw std::system_error(*code, std::generic_category());
}

TEST(Errors, TheHandlerMayThrow) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(throwCode, &handler);
  const Duplicate comm;
  MPI_Comm_set_errhandler(comm, handler);
  EXPECT_THROW(disagree(comm), std::system_error);
  const auto disagreeLater = [&] {
    std::array data{1, 2};
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, data.data(), worldRank() == 0 ? 1 : 2, MPI_INT, MPI_SUM, comm,
                   &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  };
  if (onOneHost()) {  // Between hosts, MPI moves the data, and does not survive this.
    EXPECT_THROW(disagreeLater(), std::system_error);
  }
  EXPECT_TRUE(takes(comm));
  MPI_Errhandler_free(&handler);
}

// MPI forbids it, but sends nothing for an empty block, and so programs get away with it.
TEST(Errors, AnEmptyCallThatOneRankLeavesOutNeverGivesWrongValues) {
  const auto ranks = static_cast<size_t>(worldSize());
  std::vector<int> starts(ranks);
  std::iota(starts.begin(), starts.end(), 0);
  for (const int skipper : {0, 1}) {
    if (!onOneHost()) {
      GTEST_SKIP() << "it takes one host";
    }
    const Duplicate comm;
    int status = MPI_SUCCESS;
    for (int call = worldRank() == skipper ? 1 : 0; call < 3 && status == MPI_SUCCESS; ++call) {
      const int count = call > 0 ? 1 : 0;
      const std::vector counts(ranks, count);
      std::vector out(ranks, -1);
      status = MPI_Gatherv(&call, count, MPI_INT, out.data(), counts.data(), starts.data(), MPI_INT,
                           0, comm);
      if (worldRank() == 0 && call > 0 && status == MPI_SUCCESS) {
        EXPECT_EQ(out, std::vector(ranks, call));
      }
    }
    EXPECT_TRUE(worldRank() != 0 || isError(status, MPI_ERR_NOT_SAME, {"every call"}));
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

/// Rank 0 calls first, and days seem to pass until the others do.
int callAheadOfTheOthers(MPI_Comm comm, int& value) {
  MPI_Barrier(MPI_COMM_WORLD);
  std::this_thread::sleep_for(worldRank() == 0 ? 0ms : 500ms);
  timeFlies = worldRank() == 0;
  const int status = MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
  timeFlies = false;
  return status;
}

TEST(Errors, ThereIsNoTimeoutUnlessAskedFor) {
  onADuplicate([](MPI_Comm comm) {
    int value = 1;
    EXPECT_EQ(callAheadOfTheOthers(comm, value), MPI_SUCCESS);
    EXPECT_EQ(value, worldSize());
  });
}

// Under ALLFOLD_TIMEOUT=10min.
TEST(ApartTimeout, EndsTheWaitAndLaterCalls) {
  onADuplicate([](MPI_Comm comm) {
    int value = 1;
    const int status = callAheadOfTheOthers(comm, value);
    if (worldRank() == 0) {
      EXPECT_TRUE(isError(status, MPI_ERR_OTHER, {"timed out after 600000 ms"}));
      EXPECT_TRUE(isError(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm),
                          MPI_ERR_OTHER, {"timed out"}));
    }
    MPI_Barrier(MPI_COMM_WORLD);
  });
}

// SPOIL_A_SETTING is what rank 1 sets ALLFOLD_MODE to, before MPI_Init.
TEST(ApartSetting, FailsTheFirstCallOnEveryRank) {
  const char* mode = std::getenv("SPOIL_A_SETTING");
  ASSERT_NE(mode, nullptr);
  const Duplicate comm;
  for (int call = 0; call < 2; ++call) {
    int value = 1;
    const int status = MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
    EXPECT_TRUE(mode == std::string_view("relaxed")
                    ? isError(status, MPI_ERR_NOT_SAME, {"mode", "rank 1 has relaxed"})
                    : isError(status, MPI_ERR_ARG, {"rank 1", "ALLFOLD_MODE", mode}));
  }
}

// CTest looks for the message.
TEST(ApartFatal, TheDefaultHandlerEndsTheJob) {
  disagree(MPI_COMM_WORLD);
  ADD_FAILURE() << "the job went on";
}

}  // namespace
}  // namespace allfold::test
