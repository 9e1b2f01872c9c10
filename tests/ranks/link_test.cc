// Measuring the link. No test depends on what the clock says.
#include <allfold/custom.h>

#include <gmock/gmock.h>
#include <sched.h>

#include <iostream>
#include <map>
#include <set>
#include <thread>

#include "base/batch_scheduling.h"
#include "comm/adapter.h"
#include "ranks/world.h"
#include "support/variable.h"

namespace allfold::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr Pair kSum{DataType::float32, Op::sum};

/// Without where they came from, and how long that took.
std::string figuresOf(Communicator& comm) {
  std::string text = comm.describeLink();
  for (size_t open = text.find('('); open != std::string::npos; open = text.find('(')) {
    text.erase(open, text.find(')') + 1 - open);
  }
  return text.substr(0, text.find(';'));
}

TEST(Link, IsFoundWhenFirstNeededAndAlikeOnAllRanks) {
  for (const auto& [place, options] : placements()) {
    SCOPED_TRACE(place);
    Communicator comm = connect(options);
    const bool oneHost = comm.describe().find(" on 1 host") != std::string::npos;
    comm.barrier();
    EXPECT_TRUE(allreduces(comm, kSum, 32, true));
    EXPECT_EQ(figuresOf(comm), "");
    EXPECT_TRUE(allreduces(comm, kSum, 100'000, true));
    std::string first = figuresOf(comm);
    EXPECT_EQ(first.empty(), oneHost);
    comm.broadcast(first.data(), first.size(), DataType::uint8, 0);
    EXPECT_EQ(figuresOf(comm), first);
  }
}

TEST(Link, IsReusedBySplitCommunicators) {
  ALLFOLD_NEED_RANKS(2);
  Communicator parent = connect({.sharedMemory = false});
  Communicator part = parent.split(worldRank() < 2 ? 0 : worldRank(), 0);
  std::vector<float> data(1000, 1);
  part.allreduce(data.data(), data.data(), data.size(), Op::sum);
  if (worldRank() < 2) {
    EXPECT_THAT(part.describeLink(), HasSubstr("(reused)"));
    EXPECT_EQ(figuresOf(part), figuresOf(parent));
  }
}

TEST(Link, RanksThatDisagreeOnTheCallThatNeedsItGetAnError) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect({.sharedMemory = false});
  std::vector<float> data(1000, 1);
  EXPECT_TRUE(fails(ErrorCode::mismatch, {"count"}, [&] {
    comm.allreduce(data.data(), data.data(), worldRank() == 1 ? 1 : data.size(), Op::sum);
  }));
  EXPECT_EQ(figuresOf(comm), "");
  EXPECT_TRUE(works(comm));
}

Communicator pinnedTo(const char* latency, const char* bandwidth, const Options& options) {
  const Variable first("ALLFOLD_LATENCY", latency);
  const Variable second("ALLFOLD_BANDWIDTH", bandwidth);
  return connect(options);
}

/// Runs an asynchronous allreduce. Returns the scheduling policies that its reducer ran under, and
/// whether it ran on a background thread.
std::pair<std::set<int>, bool> policiesOfCall(Communicator comm, size_t count) {
  static std::set<int> policies;
  static std::thread::id thread;
  static const Reduction sum =
      registerReducer<int32_t>("sum-that-notes-its-thread", Commutes::yes, [](int a, int b) {
        if (a + b > 0) {
          policies.insert(sched_getscheduler(0));
          thread = std::this_thread::get_id();
        }
        return a + b;
      });
  policies.clear();
  std::vector<int32_t> values(count);
  for (size_t index = 0; index < count; index += 256) {
    values[index] = 1;
  }
  for (Request request = comm.allreduceAsync(values.data(), values.data(), count, sum);
       !request.test();) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  EXPECT_EQ(values.front(), comm.size());
  return {policies, thread != std::this_thread::get_id()};
}

TEST(Link, OnlyLongBackgroundCallsOnASlowOneUseBatchScheduling) {
  ALLFOLD_NEED_RANKS(2);
  if (const detail::BatchScheduling batch; sched_getscheduler(0) != SCHED_BATCH) {
    GTEST_SKIP() << "the kernel refuses SCHED_BATCH";
  }
  const Options apart{.sharedMemory = false};
  const auto [policies, inBackground] = policiesOfCall(pinnedTo("20us", "1Gbit", apart), 300'000);
  const int usual = sched_getscheduler(0);
  // A rank may have nothing to fold, so its set may be empty.
  EXPECT_THAT(policies, testing::Each(inBackground ? SCHED_BATCH : usual));
  EXPECT_THAT(policiesOfCall(pinnedTo("20us", "1Gbit", apart), 100'000).first,
              testing::Each(usual));
  EXPECT_THAT(policiesOfCall(pinnedTo("20us", "25Gbit", apart), 300'000).first,
              testing::Each(usual));
}

TEST(Link, CanBePinnedWhollyOrInPart) {
  ALLFOLD_NEED_RANKS(2);
  const Options apart{.sharedMemory = false};
  EXPECT_THAT(pinnedTo("2ms", "1Gbit", apart).split(0, 0).describeLink(),
              HasSubstr("bandwidth 1 Gbit/s (pinned), latency 2 ms (pinned)"));
  Communicator half = pinnedTo("auto", "100 Mbit/s", apart);
  EXPECT_TRUE(works(half));
  EXPECT_THAT(half.describeLink(), HasSubstr("bandwidth 100 Mbit/s (pinned), latency"));
  EXPECT_THAT(half.describeLink(), Not(HasSubstr("s (pinned) of which")));
  EXPECT_TRUE(fails(ErrorCode::mismatch, {"ALLFOLD_BANDWIDTH", "rank 1 has auto"},
                    [&] { pinnedTo("1ms", worldRank() == 1 ? "" : "1Gbit", apart); }));
}

TEST(Link, DecidesThePlanButNoBit) {
  ALLFOLD_NEED_RANKS(3);
  for (const auto& [place, options] : placements()) {
    Options plain = options;
    plain.compression = Compression::none;  // Packing alone would make the descriptions differ.
    Communicator slow = pinnedTo("5us", "10Mbit", plain);
    Communicator far = pinnedTo("10ms", "100Gbit", options);
    const bool oneHost = slow.describe().find(" on 1 host") != std::string::npos;
    for (const size_t count : {1500, 700'001}) {
      EXPECT_TRUE(allreduces(slow, kSum, count, true)) << place;
      EXPECT_TRUE(allreduces(far, kSum, count, false)) << place;
      // Between two hosts, a small call may be best in the handshake on any link.
      if (count > 1500 || slow.describe().find(" on 2 hosts") == std::string::npos) {
        EXPECT_EQ(slow.describeLastCall() == far.describeLastCall(), oneHost) << place << count;
      }
    }
  }
}

/// Makes each collective that scales, on `bytes` in all. Visits what this rank sent in a warm call.
template <typename Visit>
void countMessages(Communicator& comm, size_t bytes, Visit visit) {
  const size_t block = bytes / sizeof(float) / static_cast<size_t>(comm.size());
  const size_t count = block * static_cast<size_t>(comm.size());
  std::vector<float> all(count, 1);
  std::vector<float> own(block, 1);
  const std::map<std::string, std::function<void()>> calls{
      {"allreduce", [&] { comm.allreduce(all.data(), all.data(), count, Op::sum); }},
      {"reduceScatter", [&] { comm.reduceScatter(all.data(), own.data(), block, Op::sum); }},
      {"allgather", [&] { comm.allgather(own.data(), all.data(), block); }},
      {"reduce", [&] { comm.reduce(all.data(), all.data(), count, Op::sum, 1); }},
      {"broadcast", [&] { comm.broadcast(all.data(), count, 1); }}};
  const detail::Transport& network = detail::Adapter::networkOf(comm);
  for (const auto& [name, call] : calls) {
    call();
    const auto [messages, sent] = network.sent();
    call();
    visit(name, std::array{network.sent().messages - messages, network.sent().bytes - sent});
  }
}

TEST(ApartMessages, AreLongOnHostsOfEightRanks) {
  Communicator comm = pinnedTo("auto", "25Gbit", {.hostId = std::to_string(worldRank() / 8)});
  countMessages(comm, size_t{16} << 20, [&](const std::string& name, std::array<uint64_t, 2> sent) {
    comm.allreduce(sent.data(), sent.data(), sent.size(), Op::sum);
    EXPECT_GE(sent[1] / sent[0], 64 * 1024) << name;
    if (comm.rank() == 0) {
      std::cout << name << ": " << sent[1] / sent[0] << " bytes in the mean\n";
    }
  });
}

TEST(ApartMessages, AreFewOnManyHosts) {
  Communicator comm = pinnedTo("25us", "10Gbit", {.sharedMemory = false});
  for (const size_t bytes : {64 * 1024, 512 * 1024}) {
    countMessages(comm, bytes, [&](const std::string& name, std::array<uint64_t, 2> sent) {
      comm.allreduce(sent.data(), sent.data(), sent.size(), Op::max);
      EXPECT_LE(sent[0], 64) << name << " of " << bytes << " bytes";
      if (comm.rank() == 0) {
        std::cout << name << " of " << bytes << " bytes: " << sent[0] << " messages at most\n";
      }
    });
  }
}

}  // namespace
}  // namespace allfold::test
