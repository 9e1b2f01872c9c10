// MPI_Iallreduce, and every way to complete it.
#include <deque>

#include "preload/harness.h"
#include "support/resources.h"

namespace allfold::test {
namespace {

constexpr std::array kCounts{0, 3, 1000, 32'768};

class Pending {
 public:
  Pending(MPI_Comm comm, int count, MPI_Request& request, uint64_t seed = 0) {
    const auto inputs = inputsOf(DataType::float32, static_cast<size_t>(count), seed);
    expected_ = expectedFold({DataType::float32, Op::sum}, inputs);
    data_ = own(inputs);
    const int before = passedOn;
    EXPECT_EQ(MPI_Iallreduce(MPI_IN_PLACE, data_.data(), count, MPI_FLOAT, MPI_SUM, comm, &request),
              MPI_SUCCESS);
    EXPECT_EQ(passedOn, before);
  }

  testing::AssertionResult isRight() const {
    return sameValues(DataType::float32, data_.data(), expected_);
  }

 private:
  Bytes data_;
  Bytes expected_;
};

using Requests = std::array<MPI_Request, 4>;
constexpr int kRequests = std::tuple_size_v<Requests>;

/// One step towards the end of all requests, in the given way.
void advance(Requests& requests, int way) {
  int index = 0;
  int done = 0;
  std::array<int, kRequests> indices{};
  std::array<MPI_Status, kRequests> statuses{};
  MPI_Request* first =
      &*std::ranges::find_if(requests, [](auto one) { return one != MPI_REQUEST_NULL; });
  const std::array<std::function<int()>, 9> ways{
      [&] { return MPI_Wait(first, statuses.data()); },
      [&] { return MPI_Test(first, &done, MPI_STATUS_IGNORE); },
      [&] { return MPI_Waitall(kRequests, requests.data(), statuses.data()); },
      [&] { return MPI_Testall(kRequests, requests.data(), &done, MPI_STATUSES_IGNORE); },
      [&] { return MPI_Waitany(kRequests, requests.data(), &index, MPI_STATUS_IGNORE); },
      [&] { return MPI_Testany(kRequests, requests.data(), &index, &done, statuses.data()); },
      [&] {
        return MPI_Waitsome(kRequests, requests.data(), &done, indices.data(), statuses.data());
      },
      [&] {
        return MPI_Testsome(kRequests, requests.data(), &done, indices.data(), MPI_STATUSES_IGNORE);
      },
      [&] {
        MPI_Request_get_status(*first, &done, MPI_STATUS_IGNORE);
        return done != 0 ? MPI_Wait(first, MPI_STATUS_IGNORE) : MPI_SUCCESS;
      }};
  EXPECT_EQ(ways[static_cast<size_t>(way) % ways.size()](), MPI_SUCCESS);
}

TEST(Requests, CompleteUnderEveryWaitAndTest) {
  for (const int count : kCounts) {
    onADuplicate([&](MPI_Comm comm) {
      for (int way = 0; way < 9; ++way) {
        Requests requests{};
        int message = -1;
        const int rank = worldRank();
        const Pending first(comm, count, requests[3]);
        MPI_Irecv(&message, 1, MPI_INT, (rank + 1) % worldSize(), 0, comm, &requests[1]);
        const Pending second(comm, 5, requests[0], 1);
        MPI_Isend(&rank, 1, MPI_INT, (rank + worldSize() - 1) % worldSize(), 0, comm, &requests[2]);
        while (std::ranges::count(requests, MPI_REQUEST_NULL) < kRequests) {
          advance(requests, way + rank);
        }
        EXPECT_TRUE(first.isRight() && second.isRight()) << count << ", way " << way;
        EXPECT_EQ(message, (rank + 1) % worldSize());
      }
    });
  }
}

// Rank 1 starts only once rank 0's call has returned, and rank 0 then blocks in MPI until rank 1's
// has ended.
TEST(Requests, ReturnAtOnceAndEndWhileARankIsElsewhere) {
  for (const int count : kCounts) {
    onADuplicate([&](MPI_Comm comm) {
      MPI_Request request = MPI_REQUEST_NULL;
      if (worldRank() == 1) {
        MPI_Recv(nullptr, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
      }
      const Pending pending(comm, count, request);
      if (worldRank() == 0) {
        MPI_Sendrecv(nullptr, 0, MPI_INT, 1, 0, nullptr, 0, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE);
      }
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      if (worldRank() == 1) {
        MPI_Send(nullptr, 0, MPI_INT, 0, 0, comm);
      }
      EXPECT_TRUE(pending.isRight());
    });
  }
}

// Rank 1 starts its allreduce only after rank 0 has had its message.
TEST(Requests, AWaitForAnyEndsWithAnotherRequest) {
  for (const int count : {3, 30'000}) {
    onADuplicate([&](MPI_Comm comm) {
      std::array requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
      if (worldRank() == 1) {
        MPI_Sendrecv(nullptr, 0, MPI_INT, 0, 0, nullptr, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
      }
      const Pending pending(comm, count, requests[0]);
      if (worldRank() == 0) {
        int index = 0;
        MPI_Irecv(nullptr, 0, MPI_INT, 1, 0, comm, &requests[1]);
        MPI_Waitany(2, requests.data(), &index, MPI_STATUS_IGNORE);
        EXPECT_EQ(index, 1);
        MPI_Send(nullptr, 0, MPI_INT, 1, 0, comm);
      }
      MPI_Wait(requests.data(), MPI_STATUS_IGNORE);
      EXPECT_TRUE(pending.isRight());
    });
  }
}

TEST(Requests, ManyEndInAnyOrderAroundBlockingCalls) {
  onADuplicate([](MPI_Comm comm) {
    std::vector<MPI_Request> requests(300);
    std::deque<Pending> calls;
    for (size_t call = 0; call < requests.size(); ++call) {
      calls.emplace_back(comm, call % 101 == 100 ? 9000 : 1 + call % 7 * 60, requests[call], call);
      if (call == 150) {
        EXPECT_TRUE(takes(comm));
      }
    }
    for (size_t step = 0; step < requests.size(); ++step) {
      const size_t call = worldRank() % 2 == 0 ? step : requests.size() - 1 - step;
      MPI_Wait(&requests[call], MPI_STATUS_IGNORE);
      EXPECT_TRUE(calls[call].isRight()) << call;
    }
  });
}

TEST(Requests, ThousandsEndUnderWaitany) {
  const Duplicate comm;
  std::vector<MPI_Request> requests(2000);
  std::vector<int> values(requests.size());
  for (size_t call = 0; call < requests.size(); ++call) {
    values[call] = static_cast<int>(call);
    MPI_Iallreduce(MPI_IN_PLACE, &values[call], 1, MPI_INT, MPI_SUM, comm, &requests[call]);
  }
  for (size_t call = 0; call < requests.size(); ++call) {
    int index = 0;
    MPI_Waitany(static_cast<int>(requests.size()), requests.data(), &index, MPI_STATUS_IGNORE);
    EXPECT_EQ(values.at(static_cast<size_t>(index)), index * worldSize());
  }
}

TEST(Requests, ALargeFirstCallTakesLittleMemory) {
  if (!onOneHost()) {
    GTEST_SKIP() << "across hosts, a call this large is MPI's";
  }
  constexpr int kCount = 8 << 20;
  std::vector<float> data(kCount, 1);
  const Duplicate comm;
  const size_t before = heapBytes();
  const int passedBefore = passedOn;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, data.data(), kCount, MPI_FLOAT, MPI_SUM, comm, &request);
  EXPECT_LT(heapBytes(), before + (4 << 20));
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_LT(heapBytes(), before + (4 << 20));
  EXPECT_EQ(passedOn, passedBefore);
  EXPECT_EQ(std::ranges::count(data, static_cast<float>(worldSize())), kCount);
}

TEST(Requests, OutliveTheirCommunicator) {
  if (!onOneHost()) {
    GTEST_SKIP() << "Open MPI 4.1 crashes if a collective of its own outlives the communicator";
  }
  for (const int count : {3, 30'000}) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Request request = MPI_REQUEST_NULL;
    const Pending pending(comm, count, request);
    MPI_Comm_free(&comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_TRUE(pending.isRight());
  }
}

TEST(Requests, EndWithAnErrorIfRanksDisagree) {
  if (!onOneHost()) {
    GTEST_SKIP() << "across hosts, ranks do not compare their nonblocking calls";
  }
  const Duplicate comm;
  for (const int count : {2, 30'000}) {
    std::vector<int> data(static_cast<size_t>(count));
    MPI_Request request = MPI_REQUEST_NULL;
    const auto start = [&] {
      MPI_Iallreduce(MPI_IN_PLACE, data.data(), worldRank() == 1 ? 1 : count, MPI_INT, MPI_SUM,
                     comm, &request);
    };
    start();
    EXPECT_TRUE(isError(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_NOT_SAME, {"count"}));
    start();
    MPI_Status status{};
    EXPECT_TRUE(isError(MPI_Waitall(1, &request, &status), MPI_ERR_IN_STATUS));
    EXPECT_TRUE(isError(status.MPI_ERROR, MPI_ERR_NOT_SAME));
    EXPECT_TRUE(takes(comm));
  }
}

}  // namespace
}  // namespace allfold::test
