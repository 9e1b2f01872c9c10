// Ranks that die, stop or fork.
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <random>
#include <thread>

#include "jobs/job.h"

namespace allfold::test {
namespace {

/// The promise, and not a measure of speed: the usual times are a fraction of it.
Clock::duration limitOn(const Route& route) {
  return route.ranksPerHost > 100 ? 1s : 2s;
}

/// Kills the victim, and checks what the survivors say. Returns how long the last one took.
Clock::duration killAndWatch(Job& job, int victim, const std::vector<int>& survivors,
                             Clock::duration limit) {
  const auto killed = Clock::now();
  job.signal(victim, SIGKILL);
  Clock::duration longest{};
  for (const int rank : survivors) {
    const Outcome& outcome = job.wait(rank, 20s);
    SCOPED_TRACE(testing::Message() << "rank " << rank << ": " << outcome.message.data());
    EXPECT_EQ(outcome.code, ErrorCode::remote);
    EXPECT_EQ(outcome.blamed, victim);
    EXPECT_NE(std::string_view(outcome.message.data()).find("rank " + std::to_string(victim)),
              std::string_view::npos);
    longest = std::max(longest, outcome.when - killed);
  }
  EXPECT_LT(longest, limit);
  return longest;
}

void callForEver(Communicator& comm, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> out(size_t{1} << 20);
  const std::vector<float> in(out.size(), 1);
  try {
    while (true) {
      const size_t count = in.size() >> (random() % 20);
      if (random() % 4 == 0) {
        comm.allreduceAsync(in.data(), out.data(), count, Op::sum).wait();
      } else {
        // Its blocks may be read straight out of a rank that is dying.
        const size_t block = count / static_cast<size_t>(comm.size());
        comm.alltoall(in.data(), out.data(), block);
        EXPECT_TRUE(block == 0 || out.front() == 1);
        comm.scatter(in.data(), out.data(), block, static_cast<int>(count) % comm.size());
        comm.allreduce(in.data(), out.data(), count, Op::sum);
      }
      EXPECT_EQ(out[count - 1], static_cast<float>(comm.size()));
    }
  } catch (const Error& error) {
    EXPECT_TRUE(in == std::vector<float>(in.size(), 1));
    EXPECT_TRUE(fails(error.code(), {"has failed"}, [&] { comm.barrier(); }));
    throw;
  }
}

// Half of the kills come during set-up, which takes tens of milliseconds.
void killAtRandomMoments(unsigned kills) {
  std::map<std::string, Clock::duration> longest;
  for (unsigned seed = 0; seed < kills; ++seed) {
    std::mt19937 random(seed);
    const Route route = routes()[seed % routes().size()];
    const int size = 2 + static_cast<int>(random() % 4);
    const int victim = static_cast<int>(random() % static_cast<unsigned>(size));
    SCOPED_TRACE(testing::Message() << route.name << ", seed " << seed << ", " << size << " ranks");
    Job job(size, [&](Rank& self) {
      const auto context = self.connectContext();
      self.reach(1);
      Communicator comm = fromGloo(context, route.optionsOf(self.rank));
      self.reach(2);
      callForEver(comm, seed);
    });
    job.awaitAll(1 + static_cast<int>(seed % 2));
    std::this_thread::sleep_for(std::chrono::microseconds(random() % (1U << (10 + random() % 7))));
    std::vector<int> survivors;
    for (int rank = 1; rank < size; ++rank) {
      survivors.push_back((victim + rank) % size);
    }
    longest[route.name] =
        std::max(longest[route.name], killAndWatch(job, victim, survivors, limitOn(route)));
  }
  for (const auto& [name, time] : longest) {
    std::cout << name << ": the slowest survivor took " << time / 1ms << " ms\n";
  }
}

TEST(Deaths, AtRandomMoments) {
  killAtRandomMoments(30);
}

TEST(FullDeaths, AtAThousandRandomMoments) {
  killAtRandomMoments(1000);
}

TEST(Deaths, ARankThatWaitsForAnotherNoticesToo) {
  for (const Route& route : routes()) {
    SCOPED_TRACE(route.name);
    Job job(4, [&](Rank& self) {
      Communicator comm = self.connect(route.optionsOf(self.rank));
      self.reach(1);
      std::this_thread::sleep_for(self.rank == 1 ? 1min : 0min);
      comm.barrier();
    });
    job.awaitAll(1);
    std::this_thread::sleep_for(100ms);  // The victim has sent all that it had to.
    killAndWatch(job, 3, {0, 2}, limitOn(route));
  }
}

TEST(Deaths, EveryRankOfALargeJobNotices) {
  for (const int victim : {8, 9}) {  // A host's first rank, and another.
    Job job(10, [&](Rank& self) {
      Communicator comm = self.connect(Route{"in pairs", 2}.optionsOf(self.rank));
      self.reach(1);
      std::this_thread::sleep_for(self.rank == 1 ? 1min : 0min);
      comm.barrier();
    });
    job.awaitAll(1);
    killAndWatch(job, victim, {0, 2, 3, 4, 5, 6, 7, 17 - victim}, 3s);
  }
}

TEST(Deaths, ARankThatComesLateBlamesTheFirstToGo) {
  for (const Route& route : routes()) {
    SCOPED_TRACE(route.name);
    Job job(4, [&](Rank& self) {
      Communicator comm = self.connect(route.optionsOf(self.rank));
      self.reach(1);
      std::this_thread::sleep_for(self.rank == 0 ? 600ms : self.rank == 3 ? 1min : 0ms);
      comm.barrier();
    });
    job.awaitAll(1);
    killAndWatch(job, 3, {0, 1, 2}, limitOn(route) + 600ms);
  }
}

// Otherwise about one kill in 200 during set-up takes a survivor with it.
TEST(Deaths, CannotRaiseSigpipeOnGloosThread) {
  Job(2, [](Rank& self) {
    const auto context = self.connectContext();
    fromGloo(context).barrier();
    int others = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      const bool isCaller = task.path().filename() == std::to_string(gettid());
      std::ifstream status(task.path() / "status");
      for (std::string line; std::getline(status, line);) {
        if (line.starts_with("SigBlk:")) {
          const uint64_t blocked = std::stoull(line.substr(7), nullptr, 16);
          EXPECT_EQ((blocked >> (SIGPIPE - 1) & 1) == 0, isCaller);
          others += isCaller ? 0 : 1;
        }
      }
    }
    EXPECT_GT(others, 0);
  }).expectSuccess();
}

TEST(Deaths, BeforeSetUp) {
  Job job(3, [](Rank& self) {
    const auto context = self.connectContext();
    self.reach(1);
    std::this_thread::sleep_for(self.rank == 2 ? 0min : 1min);
    fromGloo(context);
  });
  job.awaitAll(1);
  killAndWatch(job, 1, {2}, 1s);
}

TEST(Deaths, ExitingAfterTheLastCallIsNone) {
  for (const Route& route : routes()) {
    Job(4, [&](Rank& self) {
      Communicator comm = self.connect(route.optionsOf(self.rank));
      EXPECT_TRUE(sums(comm, 1'000'000));
      if (self.rank % 2 == 0) {
        _exit(0);
      }
    }).expectSuccess();
  }
}

TEST(Deaths, AChildNeitherBreaksItsParentNorHidesItsDeath) {
  for (const Route& route : routes()) {
    SCOPED_TRACE(route.name);
    Job job(2, [&](Rank& self) {
      std::optional<Communicator> comm = self.connect(route.optionsOf(self.rank));
      Request request = comm->barrierAsync();
      if (const pid_t child = fork(); child != 0) {
        int status = -1;
        waitpid(child, &status, 0);
        EXPECT_EQ(status, 0);
      } else {
        const bool refused = refuses({"forked"}, [&] { comm->barrier(); });
        request = Request();
        comm.reset();
        _exit(refused ? 0 : 1);
      }
      request.wait();
      EXPECT_TRUE(sums(*comm));
      if (self.rank == 1) {  // Two children that outlive it.
        std::array arguments{const_cast<char*>("sleep"), const_cast<char*>("3"),
                             static_cast<char*>(nullptr)};
        pid_t spawned = 0;
        EXPECT_EQ(posix_spawnp(&spawned, "sleep", nullptr, nullptr, arguments.data(), environ), 0);
        const pid_t child = fork();
        self.reach(1);
        std::this_thread::sleep_for(3s);
        _exit(child == 0 ? 0 : 1);
      }
      self.reach(1);
      comm->barrier();
    });
    job.awaitAll(1);
    killAndWatch(job, 1, {0}, limitOn(route));
  }
}

TEST(Stops, AStoppedRankIsNamedAtTheTimeout) {
  for (const Route& route : routes()) {
    SCOPED_TRACE(route.name);
    Job job(3, [&](Rank& self) {
      Options options = route.optionsOf(self.rank);
      options.timeout = 1s;
      Communicator comm = self.connect(options);
      self.reach(1);
      self.awaitAll(1);
      if (self.rank == 1) {
        static_cast<void>(raise(SIGSTOP));
      }
      const auto start = Clock::now();
      try {
        comm.barrier();
      } catch (const Error&) {
        EXPECT_GT(Clock::now() - start, 800ms);
        throw;
      }
    });
    const std::array outcomes{&job.wait(0, 10s), &job.wait(2, 10s)};
    EXPECT_TRUE(outcomes[0]->code == ErrorCode::timeout || outcomes[1]->code == ErrorCode::timeout);
    for (const Outcome* outcome : outcomes) {
      EXPECT_EQ(outcome->blamed, 1) << outcome->message.data();
    }
  }
}

// The second rank wakes after the first has given up, and has put other data in its buffer.
TEST(Stops, NobodyReadsTheBufferOfARankThatGaveUp) {
  Job job(2, [](Rank& self) {
    Communicator comm = self.connect({.timeout = 500ms});
    std::vector<int> in(size_t{1} << 20, 1);
    std::vector<int> out(in.size());
    self.reach(1);
    try {
      while (true) {
        comm.alltoall(in.data(), out.data(), in.size() / 2);
        ASSERT_TRUE(out == in);
      }
    } catch (const Error&) {
      std::ranges::fill(in, 2);
      self.reach(2);
      self.awaitAll(2);
    }
  });
  job.awaitAll(1);
  std::this_thread::sleep_for(20ms);
  job.signal(1, SIGSTOP);
  std::this_thread::sleep_for(800ms);
  job.signal(1, SIGCONT);
  job.expectSuccess();
}

// The second rank stops in its reducer, with its peer's buffer mapped and results still to write.
TEST(Stops, NobodyWritesToTheSharedBufferOfARankThatGaveUp) {
  static constexpr size_t kCount = size_t{1} << 20;
  Job job(2, [](Rank& self) {
    const Reduction stopping = registerReducer<int>(
        "stopping sum", Commutes::yes, [&](int* out, const int* a, const int* b, size_t count) {
          static std::atomic_flag stopped;
          if (self.rank == 1 && !stopped.test_and_set()) {
            static_cast<void>(raise(SIGSTOP));
          }
          std::transform(a, a + count, b, out, std::plus<>());
        });
    Communicator comm = self.connect({.timeout = 500ms});
    const SharedBuffer buffer = comm.allocate(kCount * sizeof(int));
    const std::span values(buffer.data<int>(), kCount);
    std::ranges::fill(values, 1);
    EXPECT_THROW(comm.allreduce(values.data(), values.data(), kCount, stopping), Error);
    std::ranges::fill(values, -1);
    self.reach(1);
    self.awaitAll(1);
    EXPECT_EQ(std::ranges::count(values, -1), kCount);
  });
  job.await(0, 1);
  job.signal(1, SIGCONT);
  job.expectSuccess();
}

// A rank that waits for a healthy one, which waits for the stopped one, must not blame the first.
void stopAtRandomMoments(unsigned stops) {
  for (unsigned seed = 0; seed < stops; ++seed) {
    std::mt19937 random(seed);
    const Route route = std::array{Route{"one host", 1000}, Route{"sync pairs", 1},
                                   Route{"two to a host", 2}}[seed % 3];
    const int size = 3 + static_cast<int>(random() % 3);
    const int victim = static_cast<int>(random() % static_cast<unsigned>(size));
    SCOPED_TRACE(testing::Message() << route.name << ", seed " << seed << ", " << size << " ranks");
    Job job(size, [&](Rank& self) {
      Options options = route.optionsOf(self.rank);
      options.timeout = 1s;
      Communicator comm = self.connect(options);
      self.reach(1);
      callForEver(comm, seed);
    });
    job.awaitAll(1);
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 200'000));
    job.signal(victim, SIGSTOP);
    for (int rank = 0; rank < size; ++rank) {
      if (rank != victim) {
        const Outcome& outcome = job.wait(rank, 20s);
        EXPECT_EQ(outcome.blamed, victim) << "rank " << rank << ": " << outcome.message.data();
      }
    }
  }
}

TEST(Stops, AtRandomMoments) {
  stopAtRandomMoments(3);
}

TEST(FullStops, AtManyRandomMoments) {
  stopAtRandomMoments(150);
}

TEST(Stops, WaitingForASlowRankIsNoErrorAndTakesLittleOfACore) {
  for (const Route& route : routes()) {
    Job(3, [&](Rank& self) {
      Communicator comm = self.connect(route.optionsOf(self.rank));
      comm.barrier();
      const std::clock_t before = std::clock();
      std::this_thread::sleep_for(self.rank == 1 ? 1500ms : 0ms);
      EXPECT_TRUE(sums(comm));
      EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC * 3 / 2 / 20) << route.name;
    }).expectSuccess();
  }
}

TEST(Stops, ALateRankIsAwaitedAtSetUpForTheContextsTimeout) {
  Job(4, [](Rank& self) {
    const auto context = self.connectContext();
    std::this_thread::sleep_for(self.rank == 1 ? 3s : 0s);
    Communicator comm = fromGloo(context, {.timeout = 500ms});
    EXPECT_TRUE(sums(comm));
  }).expectSuccess();
}

// The new communicator's segment may get a descriptor that was one of the old one's sockets.
TEST(Aborts, OfAFailedCommunicatorLeaveItsSuccessorAlone) {
  Job(2, [](Rank& self) {
    const auto context = self.connectContext();
    std::vector<Communicator> failed;
    for (int i = 0; i < 4; ++i) {
      failed.push_back(fromGloo(context, {.sharedMemory = false}));
    }
    self.reach(1);
    self.awaitAll(1);
    for (Communicator& comm : failed) {
      comm.abort();
      EXPECT_TRUE(fails(ErrorCode::aborted, {}, [&] { comm.barrier(); }));
    }
    Communicator successor = fromGloo(context);
    std::ranges::for_each(failed, &Communicator::abort);
    std::this_thread::sleep_for(self.rank * 300ms);
    EXPECT_TRUE(sums(successor));
  }).expectSuccess();
}

TEST(Aborts, WakeEveryWaiterAndTheSurvivorsGoOn) {
  for (const Route& route : routes()) {
    SCOPED_TRACE(route.name);
    Job(3, [&](Rank& self) {
      Communicator comm = self.connect(route.optionsOf(self.rank));
      self.reach(1);
      self.awaitAll(1);
      if (self.rank == 0) {
        const std::jthread aborter([&] {
          std::this_thread::sleep_for(100ms);
          comm.abort();
        });
        Request first = comm.barrierAsync();
        Request second = comm.barrierAsync();
        EXPECT_TRUE(fails(ErrorCode::aborted, {}, [&] { first.wait(); }));
        EXPECT_TRUE(fails(ErrorCode::aborted, {}, [&] { second.wait(); }));
      } else if (self.rank == 1) {
        EXPECT_TRUE(fails(ErrorCode::remote, {"rank 0"}, [&] { comm.barrier(); }));
      }
      self.reach(2);
      self.awaitAll(2);
      comm = self.connect(route.optionsOf(self.rank));
      EXPECT_TRUE(sums(comm));
    }).expectSuccess(20s);
  }
}

TEST(Limits, RanksAndOpenRequests) {
  Job(1, [](Rank& self) {
    EXPECT_TRUE(
        refuses({"65536", "65537"}, [] { fromGloo(std::make_shared<::gloo::Context>(0, 65537)); }));
    Communicator comm = self.connect();
    std::vector<Request> requests;
    while (requests.size() < Collectives::kMaxRequests) {
      requests.push_back(comm.barrierAsync());
    }
    EXPECT_TRUE(refuses({"65536"}, [&] { comm.barrierAsync().wait(); }));
    requests.front().wait();
    comm.barrierAsync().wait();
  }).expectSuccess();
}

}  // namespace
}  // namespace allfold::test
