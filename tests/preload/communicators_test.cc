// Communicators come and go, from any thread, and the program's own traffic goes on.
#include <sys/resource.h>

#include <list>
#include <thread>

#include "preload/harness.h"
#include "support/resources.h"

namespace allfold::test {
namespace {

// MPI gives each the last one's handle, with other ranks or in another order.
TEST(Communicators, NoneTakesASetUp) {
  const int before = setUps;
  for (int round = 0; round < 30; ++round) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, worldRank() == round % 7 ? 1 : 0, worldRank() * round % 3,
                   &comm);
    for (int call = 0; call < 3 && ranksIn(comm) > 1; ++call) {
      EXPECT_TRUE(takes(comm));
    }
    // A tool that finds MPI with dlsym frees without passing through the preload.
    (round % 2 == 0 ? MPI_Comm_free : ALLFOLD_PLAIN(Comm_free))(&comm);
  }
  EXPECT_EQ(setUps, before);
}

TEST(Communicators, AreServedHoweverTheyAreMade) {
  const int size = worldSize();
  const int periodic = 0;
  const int keep = 1;
  const std::vector<int> noEdges(static_cast<size_t>(size));
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Comm_group(MPI_COMM_WORLD, &all);
  std::array<MPI_Comm, 9> made{};
  MPI_Comm_dup_with_info(MPI_COMM_WORLD, MPI_INFO_NULL, made.data());
  MPI_Comm_create(MPI_COMM_WORLD, all, &made[1]);
  MPI_Comm_create_group(MPI_COMM_WORLD, all, 0, &made[2]);
  MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &periodic, 0, &made[3]);
  MPI_Cart_sub(made[3], &keep, &made[4]);
  MPI_Graph_create(MPI_COMM_WORLD, size, noEdges.data(), noEdges.data(), 0, &made[5]);
  MPI_Dist_graph_create(MPI_COMM_WORLD, 0, &keep, &keep, &keep, &keep, MPI_INFO_NULL, 0, &made[6]);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made[7]);

  const int side = worldRank() % 2;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, side, 0, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - side, 0, &inter);
  MPI_Intercomm_merge(inter, side, &made[8]);
  MPI_Comm_free(&inter);
  MPI_Comm_free(&half);
  for (MPI_Comm& comm : made) {
    EXPECT_TRUE(ranksIn(comm) == 1 || takes(comm)) << &comm - made.data();
    MPI_Comm_free(&comm);
  }
  MPI_Group_free(&all);
}

// A program that makes a communicator past the preload gets MPI's own collectives on it.
TEST(Communicators, OneThatWasMadeUnseenIsPassedOn) {
  MPI_Comm comm = MPI_COMM_NULL;
  ALLFOLD_PLAIN(Comm_dup)(MPI_COMM_WORLD, &comm);
  const int before = passedOn;
  int value = 1;
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
  EXPECT_EQ(std::pair(value, passedOn), std::pair(worldSize(), before + 1));
  MPI_Comm_free(&comm);
}

TEST(Communicators, FreeingOneReleasesWhatItHeld) {
  const auto live = [](int lives) {
    const std::array releases{MPI_Comm_free, ALLFOLD_PLAIN(Comm_free), MPI_Comm_disconnect};
    for (int life = 0; life < lives; ++life) {
      MPI_Comm comm = MPI_COMM_NULL;
      MPI_Comm_split(MPI_COMM_WORLD, 0, -worldRank(), &comm);
      EXPECT_TRUE(takes(comm, life % 30 == 0 ? 50'000 : 100));
      releases[static_cast<size_t>(life) % (lives > 9 ? 2 : 3)](&comm);
    }
    MPI_Barrier(MPI_COMM_WORLD);
  };
  live(9);
  const ptrdiff_t descriptors = descriptorCount();
  const size_t shared = sharedBytes();
  live(200);
  EXPECT_EQ(descriptorCount(), descriptors);
  EXPECT_LE(sharedBytes(), shared + static_cast<size_t>(worldSize()) * (4 << 20));
}

TEST(Communicators, ADuplicateOutlivesItsOriginal) {
  MPI_Comm copy = MPI_COMM_NULL;
  {
    const Duplicate original;
    MPI_Comm_dup(original, &copy);
    EXPECT_TRUE(takes(copy));
    EXPECT_TRUE(takes(original));
  }
  EXPECT_TRUE(takes(copy));
  MPI_Comm_free(&copy);
}

TEST(Communicators, HundredsLiveAtOnceInLittleMemory) {
  const ptrdiff_t descriptors = descriptorCount();
  const size_t shared = sharedBytes();
  const std::list<Duplicate> many(200);
  for (const size_t count : {1, 300, 20'000}) {
    for (const Duplicate& comm : many) {
      EXPECT_TRUE(takes(comm, count));
    }
  }
  EXPECT_EQ(descriptorCount(), descriptors);
  EXPECT_LE(sharedBytes(), shared + many.size() * static_cast<size_t>(worldSize()) * (200 << 10));
}

// Rank 1 joins only once rank 0's call has returned. The first duplicate is never used.
TEST(Communicators, ANonblockingDuplicateWaitsForNobodyAndOutlivesItsOriginal) {
  std::array<MPI_Comm, 3> copies{};
  std::array<MPI_Request, 3> requests{};
  {
    const Duplicate original;
    if (worldRank() == 1) {
      MPI_Recv(nullptr, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    for (size_t index = 0; index < 2; ++index) {
      MPI_Comm_idup(original, &copies[index], &requests[index]);
    }
    if (worldRank() == 0) {
      MPI_Send(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    }
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
  }
  MPI_Comm_idup(copies[1], &copies[2], &requests[2]);
  MPI_Wait(&requests[2], MPI_STATUS_IGNORE);
  EXPECT_TRUE(takes(copies[2]));
  EXPECT_TRUE(takes(copies[1], 20'000));
  for (MPI_Comm& copy : copies) {
    MPI_Comm_free(&copy);
  }
}

struct Callbacks {
  int copies = 0;
  int reductions = 0;
};

TEST(Communicators, TheProgramsAttributesAreNotCopiedAndMayReduce) {
  const auto copy = [](MPI_Comm, int, void* extra, void*, void*, int* keep) {
    ++static_cast<Callbacks*>(extra)->copies;
    *keep = 0;
    return MPI_SUCCESS;
  };
  const auto release = [](MPI_Comm comm, int, void*, void* extra) {
    static_cast<Callbacks*>(extra)->reductions += takes(comm) && takes(comm) ? 1 : 0;
    return MPI_SUCCESS;
  };
  Callbacks callbacks;
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(copy, release, &key, &callbacks);
  {
    const Duplicate comm;
    MPI_Comm_set_attr(comm, key, nullptr);
    EXPECT_TRUE(takes(comm, 20'000));
  }
  MPI_Comm_free_keyval(&key);
  EXPECT_EQ(callbacks.copies, 0);
  EXPECT_EQ(callbacks.reductions, 1);
  EXPECT_TRUE(takes(Duplicate()));  // It has the same handle, and must start afresh.
}

TEST(Communicators, OneMayBeFreedWithMessagesPending) {
  MPI_Request request = MPI_REQUEST_NULL;
  int received = -1;
  {
    const Duplicate comm;
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
    EXPECT_TRUE(takes(comm));
    const int sent = 42;
    MPI_Send(&sent, 1, MPI_INT, (worldRank() + 1) % worldSize(), 0, comm);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(received, 42);
}

// Rank 1 reaches the reduction only once rank 0, which waits in it, has moved the message.
TEST(Progress, PendingMessagesMoveWhileARankWaits) {
  constexpr int kCount = 2'000'000;
  for (const int sender : {0, 1}) {
    onADuplicate([&](MPI_Comm comm) {
      std::vector<int> data(kCount, worldRank());
      MPI_Request request = MPI_REQUEST_NULL;
      if (worldRank() == 0 && sender == 0) {
        MPI_Issend(data.data(), kCount, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
      } else if (worldRank() == 0) {
        MPI_Irecv(data.data(), kCount, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
      } else if (worldRank() == 1) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        if (sender == 0) {
          MPI_Recv(data.data(), kCount, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else {
          MPI_Ssend(data.data(), kCount, MPI_INT, 0, 0, MPI_COMM_WORLD);
        }
      }
      EXPECT_TRUE(takes(comm));
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      EXPECT_EQ(data.back(), worldRank() < 2 ? sender : worldRank());
    });
  }
}

// MPI moves them a fragment at a poll, so sleeping between polls would slow them many times over.
TEST(Progress, AWaitingRankDoesNotSleep) {
  const auto sleeps = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
  };
  onADuplicate([&](MPI_Comm comm) {
    std::this_thread::sleep_for(std::chrono::milliseconds(worldRank() == 1 ? 300 : 0));
    const auto before = sleeps();
    EXPECT_TRUE(takes(comm));
    EXPECT_LT(sleeps() - before, 20);  // Naps of 4 ms would make it about 100.
  });
}

TEST(Progress, NonblockingCollectivesOnTheSameCommunicatorMoveToo) {
  onADuplicate([](MPI_Comm comm) {
    std::vector<int> data(500'000, 1);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, data.data(), static_cast<int>(data.size()), MPI_INT, MPI_SUM, comm,
                   &request);
    if (worldRank() != 0) {
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    EXPECT_TRUE(takes(comm));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_EQ(data.back(), worldSize());
  });
}

// One rank gets further with it than the others.
TEST(Progress, ADuplicationMayBePending) {
  for (int round = 0; round < 20; ++round) {
    const Duplicate comm;
    MPI_Comm copy = MPI_COMM_NULL;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm_idup(comm, &copy, &request);
    if (worldRank() == round % worldSize()) {
      for (int poll = 0, done = 0; poll < 50 * round; ++poll) {
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      }
    }
    EXPECT_TRUE(takes(comm, round % 4 == 0 ? 100'000 : 100));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_TRUE(takes(copy));
    MPI_Comm_free(&copy);
  }
}

/// Rank 0 starts to duplicate `other` before the first call on `comm`, and the rest after it.
void callAroundADuplication(MPI_Comm comm, MPI_Comm other) {
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  if (worldRank() == 0) {
    MPI_Comm_idup(other, &copy, &request);
  }
  EXPECT_TRUE(takes(comm, 100'000));
  if (worldRank() != 0) {
    MPI_Comm_idup(other, &copy, &request);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_TRUE(takes(comm));
  MPI_Comm_free(&copy);
}

TEST(Progress, AFirstCallDoesNotWaitForAnotherCommunicatorsDuplication) {
  callAroundADuplication(Duplicate(), MPI_COMM_WORLD);
  EXPECT_TRUE(takes(MPI_COMM_WORLD));
  const Duplicate older;
  callAroundADuplication(Duplicate(), older);
}

TEST(ApartWorld, ItsFirstCallDoesNotWaitForAnotherCommunicatorsDuplication) {
  callAroundADuplication(MPI_COMM_WORLD, Duplicate());
}

TEST(Threads, AFirstCallDoesNotWaitForAnotherThreadsDuplication) {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  if (level != MPI_THREAD_MULTIPLE) {
    GTEST_SKIP() << "it takes MPI_THREAD_MULTIPLE";
  }
  const Duplicate comm;
  std::jthread other;
  if (worldRank() == 0) {
    other = std::jthread([] { const Duplicate copy; });
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  EXPECT_TRUE(takes(comm, 100'000));
  if (worldRank() != 0) {
    const Duplicate copy;
  }
}

TEST(Threads, EachCreatesUsesAndFreesItsOwnCommunicators) {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  if (level != MPI_THREAD_MULTIPLE) {
    GTEST_SKIP() << "it takes MPI_THREAD_MULTIPLE";
  }
  const std::list<Duplicate> parents(3);
  std::vector<std::jthread> threads;
  for (const Duplicate& parent : parents) {
    threads.emplace_back([&parent, count = 10 + 100 * threads.size()] {
      for (int round = 0; round < 4; ++round) {
        MPI_Comm comm = MPI_COMM_NULL;
        MPI_Comm_split(parent, 0, worldRank() * round % 3, &comm);
        for (int call = 0; call < 10; ++call) {
          EXPECT_TRUE(takes(comm, call == 5 ? 100'000 : count));
          EXPECT_TRUE(takes(parent, count + 1));
        }
        MPI_Comm_free(&comm);
      }
    });
  }
  threads.clear();
  for (const Duplicate& parent : parents) {
    EXPECT_TRUE(takes(parent));
  }
}

}  // namespace
}  // namespace allfold::test
