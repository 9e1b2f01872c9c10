#include <numeric>
#include <random>
#include <thread>

#include "ranks/world.h"
#include "support/allocations.h"
#include "support/resources.h"

namespace allfold::test {
namespace {

using Numbers = std::vector<int32_t>;

constexpr size_t kLong = 3'000'001;  // Far beyond a sender's credit.

int next() {
  return (worldRank() + 1) % worldSize();
}
int previous() {
  return (worldRank() + worldSize() - 1) % worldSize();
}

Numbers numbersOf(int sender, size_t count, int salt = 0) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 1000 * sender + 7 * salt + 1);
  return numbers;
}

/// Runs `body` on a new communicator for each placement.
template <typename Body>
void onEachPlacement(Body body) {
  for (const auto& [name, options] : placements()) {
    SCOPED_TRACE(name);
    Communicator comm = connect(options);
    body(comm);
    EXPECT_TRUE(works(comm));
  }
}

TEST(SendReceive, BlockingSendsAroundARingDoNotDeadlock) {
  ALLFOLD_NEED_RANKS(2);
  onEachPlacement([](Communicator& comm) {
    for (const size_t count : std::array<size_t, 9>{0, 1, 22, 23, 1025, 8193, 70'001, kLong, 5}) {
      const Numbers in = numbersOf(worldRank(), count);
      Numbers out(count + 1, -1);
      comm.send(in.data(), count, next());
      EXPECT_EQ(comm.receive(out.data(), out.size(), previous()), count);
      EXPECT_EQ(out.back(), -1);
      out.pop_back();
      EXPECT_TRUE(out == numbersOf(previous(), count)) << count;
    }
  });
}

// Every rank derives all messages from the same seed. Receives are posted with the tags in the
// opposite order, so most messages come early or wait for their grants.
TEST(SendReceive, MessagesMatchInOrderForEachPairAndTag) {
  ALLFOLD_NEED_RANKS(2);
  struct Planned {
    int from;
    int to;
    int tag;
    size_t count;
    int number;
  };
  unsigned seed = 0;
  onEachPlacement([&](Communicator& comm) {
    std::mt19937 random(++seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % unsigned(limit)); };
    std::vector<Planned> plan;
    for (int number = 0; number < 300; ++number) {
      const int from = below(worldSize());
      plan.push_back({from, (from + 1 + below(worldSize() - 1)) % worldSize(), below(4),
                      random() % (size_t{1} << below(20)), number});
    }
    std::vector<Numbers> buffers(plan.size());
    std::vector<Request> requests;
    for (const auto& [from, to, tag, count, number] : plan) {
      if (Numbers& buffer = buffers[static_cast<size_t>(number)]; from == worldRank()) {
        buffer = numbersOf(from, count, number);
        requests.push_back(comm.sendAsync(buffer.data(), count, to, tag));
      }
    }
    std::ranges::stable_sort(plan, std::greater<>(), &Planned::tag);
    for (const auto& [from, to, tag, count, number] : plan) {
      if (to == worldRank()) {
        Numbers out(count);
        if (number % 2 == 0) {
          EXPECT_EQ(comm.receive(out.data(), count, from, tag), count);
        } else {
          for (Request request = comm.receiveAsync(out.data(), count, from, tag);
               !request.test();) {
            std::this_thread::yield();
          }
        }
        EXPECT_TRUE(out == numbersOf(from, count, number)) << "seed " << seed << ", " << number;
      }
    }
    std::ranges::for_each(requests, &Request::wait);
  });
}

TEST(SendReceive, GoOnDuringCollectives) {
  ALLFOLD_NEED_RANKS(2);
  onEachPlacement([](Communicator& comm) {
    const Numbers in = numbersOf(worldRank(), kLong);
    Numbers out(kLong);
    int ranks = 1;
    // Rank 0 is in the collective throughout, and rank 1 joins it only after both messages.
    std::vector<Request> requests;
    if (worldRank() == 0) {
      requests.push_back(comm.sendAsync(in.data(), kLong, 1));
      requests.push_back(comm.receiveAsync(out.data(), kLong, 1));
    } else if (worldRank() == 1) {
      comm.receive(out.data(), kLong, 0);
      comm.send(in.data(), kLong, 0);
    }
    comm.allreduce(&ranks, &ranks, 1, Op::sum);
    std::ranges::for_each(requests, &Request::wait);
    EXPECT_TRUE(worldRank() > 1 || out == numbersOf(1 - worldRank(), kLong));

    // And a send does not wait for an earlier collective.
    if (worldRank() == 1) {
      comm.receive(out.data(), 1, 0);
    }
    Request barrier = comm.barrierAsync();
    if (worldRank() == 0) {
      comm.send(in.data(), 1, 1);
    }
    barrier.wait();
  });
}

TEST(SendReceive, AMessageThatDoesNotSuitIsDropped) {
  ALLFOLD_NEED_RANKS(2);
  onEachPlacement([](Communicator& comm) {
    for (const size_t count : {size_t{4}, kLong}) {
      const Numbers in = numbersOf(worldRank(), count);
      std::array<Request, 4> sends;
      std::ranges::generate(sends, [&] { return comm.sendAsync(in.data(), count, next(), 3); });
      Numbers out(count);
      EXPECT_TRUE(fails(ErrorCode::mismatch, {"tag 3", std::to_string(count) + " of int32"},
                        [&] { comm.receive(out.data(), count - 1, previous(), 3); }));
      std::vector<float> floats(count);
      EXPECT_TRUE(fails(ErrorCode::mismatch, {"int32", "float32"},
                        [&] { comm.receiveAsync(floats.data(), count, previous(), 3).wait(); }));
      EXPECT_TRUE(out == Numbers(count) && floats == std::vector<float>(count));
      EXPECT_EQ(comm.receive(out.data(), 4 * count, DataType::uint8, previous(), 3), 4 * count);
      EXPECT_TRUE(out == numbersOf(previous(), count));
      EXPECT_EQ(comm.receive(out.data(), count, previous(), 3), count);
      std::ranges::for_each(sends, &Request::wait);
    }
  });
}

TEST(SendReceive, BadArgumentsAreRefused) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect();
  double value = 0;
  EXPECT_TRUE(refuses({"send", "itself"}, [&] { comm.send(&value, 1, worldRank()); }));
  EXPECT_TRUE(refuses({"receive", "not -1"}, [&] { comm.receive(&value, 1, -1); }));
  EXPECT_TRUE(refuses({"peer"}, [&] { std::ignore = comm.sendAsync(&value, 1, worldSize()); }));
  EXPECT_TRUE(refuses({"tag"}, [&] { comm.send(&value, 1, next(), -1); }));
  EXPECT_TRUE(refuses({"null"}, [&] { comm.send(static_cast<int*>(nullptr), 1, next()); }));
  EXPECT_TRUE(refuses({"overflows"}, [&] { comm.send(&value, SIZE_MAX / 2, next()); }));
  EXPECT_TRUE(refuses({"float64"}, [&] { comm.receive(&value, 1, DataType::float32, next()); }));
  EXPECT_TRUE(works(comm));
}

// Rank 1 waits for the last message first, and so sees all the others come.
TEST(SendReceive, MemoryForEarlyMessagesIsBounded) {
  ALLFOLD_NEED_RANKS(2);
  constexpr size_t kCount = 25'000;
  constexpr int kMessages = 1000;
  onEachPlacement([&](Communicator& comm) {
    Numbers buffer = numbersOf(worldRank(), kCount);
    std::vector<Request> sends;
    for (int message = 0; message <= kMessages && worldRank() == 0; ++message) {
      sends.push_back(comm.sendAsync(buffer.data(), kCount, 1, message / kMessages));
    }
    if (worldRank() == 1) {
      const size_t before = heapBytes();
      comm.receive(buffer.data(), kCount, 0, 1);
      EXPECT_LE(heapBytes(), before + (size_t{5} << 20));
      for (int message = 0; message < kMessages; ++message) {
        comm.receive(buffer.data(), kCount, 0);
      }
      EXPECT_TRUE(buffer == numbersOf(0, kCount));
    }
    std::ranges::for_each(sends, &Request::wait);
  });
}

// Without credit coming back, a send would wait for its receive, and that for the barrier.
TEST(SendReceive, ShortSendsNeedNoReceiveHoweverManyCameBefore) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect();
  Numbers buffer = numbersOf(0, 250);
  for (int step = 0; step < 2500; ++step) {
    if (worldRank() == 0) {
      comm.send(buffer.data(), buffer.size(), 1);
    }
    if (step > 0) {  // The first message may have to connect.
      comm.barrier();
    }
    if (worldRank() == 1) {
      EXPECT_EQ(comm.receive(buffer.data(), buffer.size(), 0), buffer.size());
    }
  }
}

TEST(SendReceive, AWarmCallAllocatesNothing) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect();
  if (comm.describe().find("Gloo bound") != std::string::npos) {
    GTEST_SKIP() << "Gloo queues each write to its I/O thread";
  }
  Numbers buffer(kLong);
  size_t before = 0;
  for (int turn = 0; turn < 4 && worldRank() < 2; ++turn) {
    before = allocationsOfThisThread();
    for (const size_t count : {size_t{1}, size_t{20'000}, kLong}) {
      if (worldRank() == 0) {
        comm.send(buffer.data(), count, 1);
      }
      comm.receive(buffer.data(), count, 1 - worldRank());
      if (worldRank() == 1) {
        comm.send(buffer.data(), count, 0);
      }
    }
  }
  EXPECT_TRUE(worldRank() > 1 || allocationsOfThisThread() == before);
  comm.barrier();
}

TEST(SendReceive, ATimeoutEndsTheCommunicatorOnAllRanks) {
  ALLFOLD_NEED_RANKS(2);
  for (auto [name, options] : placements()) {
    SCOPED_TRACE(name);
    options.timeout = std::chrono::milliseconds(worldRank() == 0 ? 1000 : 60'000);
    Communicator comm = connect(options);
    int value = 0;
    if (worldRank() == 0) {
      EXPECT_TRUE(fails(ErrorCode::timeout, {"rank 1"}, [&] { comm.receive(&value, 1, 1); }));
      EXPECT_TRUE(fails(ErrorCode::timeout, {"has failed"}, [&] { comm.send(&value, 1, 1); }));
      EXPECT_TRUE(fails(ErrorCode::timeout, {"rank 1"}, [&] { comm.barrier(); }));
    } else if (worldRank() == 1) {
      EXPECT_TRUE(fails(ErrorCode::remote, {}, [&] { comm.receive(&value, 1, 0); }));
    } else {
      EXPECT_TRUE(fails(ErrorCode::remote, {}, [&] { comm.barrier(); }));
    }
  }
}

}  // namespace
}  // namespace allfold::test
