// Sends and receives with peers that die, leave, abort, or use threads.
#include <csignal>
#include <thread>

#include "jobs/job.h"

namespace allfold::test {
namespace {

constexpr size_t kLong = 3'000'001;

void expectBlames(Job& job, int rank, int culprit) {
  const Outcome& outcome = job.wait(rank, 20s);
  EXPECT_TRUE(outcome.threw && outcome.code == ErrorCode::remote && outcome.blamed == culprit)
      << "rank " << rank << ": " << outcome.message.data();
}

// Ranks 1 and 3 wait for the victim, and rank 0 only for rank 1.
TEST(Messages, ADeadPeerIsNamed) {
  for (const Route& route : routes()) {
    for (const bool isConnected : {false, true}) {
      SCOPED_TRACE(route.name + (isConnected ? ", connected" : ""));
      Job job(4, [&](Rank& self) {
        Communicator comm = self.connect(route.optionsOf(self.rank));
        std::vector<int> values(kLong);
        for (const int peer : {1, 3}) {
          if (isConnected && self.rank == 2) {
            comm.send(values.data(), 1, peer);
          } else if (isConnected && self.rank == peer) {
            comm.receive(values.data(), 1, 2);
          }
        }
        self.reach(1);
        if (self.rank == 2) {
          pause();
        } else if (self.rank == 3) {
          comm.sendAsync(values.data(), kLong, 2).wait();
        } else {
          comm.receive(values.data(), kLong, self.rank + 1);
        }
      });
      job.awaitAll(1);
      job.signal(2, SIGKILL);
      expectBlames(job, 1, 2);
      expectBlames(job, 3, 2);
      EXPECT_EQ(job.wait(0, 20s).code, ErrorCode::remote);
    }
  }
}

TEST(Messages, WhatARankSentBeforeItLeftStillArrives) {
  constexpr int kMessages = 12;
  for (const Route& route : routes()) {
    SCOPED_TRACE(route.name);
    Job(2, [&](Rank& self) {
      Communicator comm = self.connect(route.optionsOf(self.rank));
      std::vector<int> values(40'000);
      for (int message = 0; message < kMessages; ++message) {
        if (self.rank == 0) {
          values.back() = message;
          comm.send(values.data(), values.size(), 1);
        } else {
          comm.receive(values.data(), values.size(), 0);
          EXPECT_EQ(values.back(), message);
          std::this_thread::sleep_for(10ms);
        }
      }
      if (self.rank == 1) {
        EXPECT_TRUE(
            fails(ErrorCode::remote, {"rank 0"}, [&] { comm.receive(values.data(), 1, 0); }));
      }
    }).expectSuccess();
  }
}

TEST(Messages, AnAbortEndsTheWaitsOfBothRanks) {
  for (const Route& route : routes()) {
    SCOPED_TRACE(route.name);
    Job(2, [&](Rank& self) {
      Communicator comm = self.connect(route.optionsOf(self.rank));
      const std::jthread other([&] {
        std::this_thread::sleep_for(50ms);
        if (self.rank == 0) {
          comm.abort();
        }
      });
      int value = 0;
      EXPECT_TRUE(fails(self.rank == 0 ? ErrorCode::aborted : ErrorCode::remote, {},
                        [&] { comm.receive(&value, 1, 1 - self.rank); }));
      self.reach(1);
      self.awaitAll(1);
    }).expectSuccess();
  }
}

TEST(Messages, ThreadsSendAndReceiveBesideCollectives) {
  for (const Route& route : routes()) {
    SCOPED_TRACE(route.name);
    Job(3, [&](Rank& self) {
      Communicator whole = self.connect(route.optionsOf(self.rank));
      Communicator comm = whole.split(0, -self.rank);
      const auto passOn = [&](int tag) {
        for (int step = 0; step < 21; ++step) {
          const int previous = (comm.rank() + 2) % 3;
          const std::vector in(size_t{1} << step, tag + comm.rank());
          std::vector<int> out(in.size());
          Request send = comm.sendAsync(in.data(), in.size(), (comm.rank() + 1) % 3, tag);
          comm.receive(out.data(), out.size(), previous, tag);
          EXPECT_TRUE(out == std::vector(in.size(), tag + previous));
          send.wait();
        }
      };
      const std::jthread first(passOn, 10);
      const std::jthread second(passOn, 20);
      for (int call = 0; call < 20; ++call) {
        EXPECT_TRUE(sums(comm, 50'000));
      }
    }).expectSuccess();
  }
}

}  // namespace
}  // namespace allfold::test
