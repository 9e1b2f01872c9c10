// Long random jobs, and what they leave behind.
#include <malloc.h>

#include <fstream>
#include <thread>

#include "jobs/mixer.h"

namespace allfold::test {
namespace {

struct Footprint {
  ptrdiff_t descriptors = count("/proc/self/fd");
  ptrdiff_t threads = count("/proc/self/task");
  ptrdiff_t segments = 0;
  size_t heap = mallinfo2().uordblks + mallinfo2().hblkhd;

  Footprint() {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      segments += line.find("memfd:allfold") != std::string::npos ? 1 : 0;
    }
  }

  static ptrdiff_t count(const char* folder) {
    return std::ranges::distance(std::filesystem::directory_iterator(folder));
  }

  void expectNoGrowth(Rank& self, size_t slack) const {
    std::this_thread::sleep_for(1500ms);  // The pool's spare threads end after a second.
    const Footprint now;
    EXPECT_EQ(now.descriptors, descriptors);
    EXPECT_LE(now.threads, threads);
    EXPECT_EQ(now.segments, segments);
    EXPECT_LE(now.heap, heap + slack);
    self.reach(1);
    self.awaitAll(1);  // A rank that exits closes sockets that another may still be counting.
  }
};

// Four ranks in overlapping groups, on every route.
void mixGroups(long calls) {
  Job(4, [&](Rank& self) {
    struct Group {
      std::vector<int> members;
      size_t route;
      int weight;
    };
    const std::vector<Group> groups{{{0, 1}, 0, 60},       {{3, 2}, 0, 60}, {{2, 0, 1}, 0, 30},
                                    {{0, 1, 2, 3}, 0, 30}, {{1, 3}, 1, 8},  {{0, 1, 2, 3}, 3, 4},
                                    {{3, 1, 0}, 1, 4},     {{0, 2}, 2, 1},  {{1, 0, 2}, 4, 1}};
    std::vector<std::optional<Mixer>> mixers(groups.size());
    std::vector<size_t> lots;
    for (size_t i = 0; i < groups.size(); ++i) {
      if (const auto context = self.connectContext(groups[i].members)) {
        mixers[i].emplace(fromGloo(context, routes()[groups[i].route].optionsOf(self.rank)),
                          static_cast<unsigned>(i), calls > 100'000 ? 1000 : 60);
      }
      lots.insert(lots.end(), static_cast<size_t>(groups[i].weight), i);
    }
    std::mt19937 random(1);
    const auto run = [&](long count) {
      for (long call = 0; call < count && !testing::Test::HasFailure(); call += 20) {
        auto& mixer = mixers[lots[random() % lots.size()]];
        for (int i = 0; i < 20 && mixer; ++i) {
          EXPECT_TRUE(mixer->step()) << "at call " << call + i;
        }
      }
    };
    run(calls / 2);
    const Footprint warm;
    run(calls / 2);
    if (calls > 100'000) {  // A short run is not warm by half time.
      warm.expectNoGrowth(self, 64 << 10);
    }
  }).expectSuccess(50min);
}

void createAndDestroy(int communicators) {
  Job(2, [&](Rank& self) {
    const auto context = self.connectContext();
    const auto run = [&](int count) {
      for (int i = 0; i < count; ++i) {
        Communicator comm = fromGloo(context, routes()[i % 3].optionsOf(self.rank));
        const SharedBuffer buffer = comm.allocate(4096);
        comm.barrierAsync().wait();
        EXPECT_TRUE(sums(comm));
      }
    };
    run(6);
    const Footprint warm;
    run(communicators);
    warm.expectNoGrowth(self, 32 << 10);
  }).expectSuccess(50min);
}

TEST(Random, CallsInOverlappingGroups) {
  mixGroups(40'000);
}

TEST(FullRandom, TenMillionCalls) {
  mixGroups(10'000'000);
}

TEST(Random, CommunicatorsLeaveNothingBehind) {
  createAndDestroy(60);
}

TEST(FullRandom, TenThousandCommunicators) {
  createAndDestroy(10'000);
}

TEST(Random, TwelveRanksOnSeveralHosts) {
  Job(12, [](Rank& self) {
    const auto context = self.connectContext();
    const int uneven = self.rank < 7 ? self.rank % 2 : self.rank < 10 ? self.rank : 0;
    for (const int host : {self.rank / 4, uneven, self.rank < 3 ? 0 : self.rank}) {
      Communicator comm = fromGloo(context, {.hostId = std::to_string(host)});
      int value = 1;
      EXPECT_TRUE(fails(ErrorCode::mismatch, {"count", "rank 11 has 0"},
                        [&] { comm.allreduce(&value, &value, self.rank == 11 ? 0 : 1, Op::sum); }));
      Mixer mixer(std::move(comm), 1, 40);
      for (int call = 0; call < 150; ++call) {
        EXPECT_TRUE(mixer.step());
      }
    }
  }).expectSuccess(5min);
}

TEST(FullRandom, SixtyFourRanks) {
  Job(64, [](Rank& self) {
    const auto context = self.connectContext();
    for (const Route& route : {Route{"one host", 64}, {"uneven hosts", 12}, {"apart", 1}}) {
      Mixer mixer(fromGloo(context, route.optionsOf(self.rank)), 1, 30);
      for (int call = 0; call < 300; ++call) {
        EXPECT_TRUE(mixer.step()) << route.name;
      }
    }
  }).expectSuccess(20min);
}

// Ranks that are threads share one mapping, so ThreadSanitizer sees the whole protocol.
TEST(Threads, AsRanks) {
  for (const int size : {2, 3}) {
    Job(1, [&](Rank& process) {
      std::vector<std::jthread> ranks;
      for (int rank = 0; rank < size; ++rank) {
        ranks.emplace_back([&, rank] {
          Rank self = process.asThread(rank, size);
          const auto context = self.connectContext();
          for (const Algorithm algorithm : {Algorithm::automatic, Algorithm::halvingDoubling}) {
            Communicator comm = fromGloo(context, {.algorithm = algorithm});
            EXPECT_NE(comm.describe().find("on 1 host"), std::string::npos);
            EXPECT_TRUE(sums(comm, 700'000));
            Mixer mixer(std::move(comm), 1, 40);
            for (int call = 0; call < 2000; ++call) {
              EXPECT_TRUE(mixer.step());
            }
          }
          Communicator comm = fromGloo(context);
          Communicator part = comm.split(rank / 2, -rank);
          EXPECT_EQ(part.rank(), rank == 0 ? 1 : 0);
          EXPECT_TRUE(sums(part, 100'000));
          comm.barrier();
          const std::jthread aborter([&] { rank == 0 ? comm.abort() : void(); });
          EXPECT_THROW(while (true) { comm.barrierAsync().wait(); }, Error);
        });
      }
    }).expectSuccess(5min);
  }
}

}  // namespace
}  // namespace allfold::test
