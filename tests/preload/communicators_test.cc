// Communicators come and go, from any thread, and the program's own traffic goes on.
#include <sys/resource.h>

#include <filesystem>
#include <list>
#include <thread>

#include "preload/harness.h"

namespace allfold::test {
namespace {

ptrdiff_t descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// MPI gives each the last one's handle, with other ranks or in another order.
TEST(Communicators, ShortLivedOnesAreNeverSetUp) {
  const int before = setUps;
  for (int round = 0; round < 30; ++round) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, worldRank() == round % 7 ? 1 : 0, worldRank() * round % 3,
                   &comm);
    for (int call = 0; call < 3 && ranksIn(comm) > 1; ++call) {
      EXPECT_TRUE(takes(comm));
    }
    // Open MPI's Fortran bindings free without passing through the preload.
    (round % 2 == 0 ? MPI_Comm_free : ALLFOLD_PLAIN(Comm_free))(&comm);
  }
  EXPECT_EQ(setUps, before);
}

TEST(Communicators, FreeingOneReleasesWhatItHeld) {
  warm(Duplicate());  // MPI connects on first use.
  const auto before = std::pair(segments(), descriptors());
  for (const auto release : {MPI_Comm_free, ALLFOLD_PLAIN(Comm_free), MPI_Comm_disconnect}) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -worldRank(), &comm);
    warm(comm);
    EXPECT_TRUE(takes(comm));
    release(&comm);
    EXPECT_EQ(std::pair(segments(), descriptors()), before);
  }
}

TEST(Communicators, ADuplicateOutlivesItsOriginal) {
  MPI_Comm copy = MPI_COMM_NULL;
  {
    const Duplicate original;
    warm(original);
    MPI_Comm_dup(original, &copy);
    EXPECT_TRUE(takes(copy));
    EXPECT_TRUE(takes(original));
  }
  EXPECT_TRUE(takes(copy));
  MPI_Comm_free(&copy);
}

// Rank 0 runs out of room first, since it is in one more.
TEST(Communicators, OnlySoManyStaySetUp) {
  MPI_Comm pair = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, worldRank() < 2 ? 0 : MPI_UNDEFINED, 0, &pair);
  if (pair != MPI_COMM_NULL) {
    warm(pair);
  }
  const std::list<Duplicate> many(36);
  for (const Duplicate& comm : many) {
    warm(comm);
  }
  EXPECT_LE(segments(), 33U);
  const int before = setUps;
  for (const Duplicate& comm : many) {
    EXPECT_TRUE(takes(comm));
  }
  EXPECT_EQ(setUps, before);
  warm(many.back());
  if (pair != MPI_COMM_NULL) {
    MPI_Comm_free(&pair);
  }
}

struct Callbacks {
  int copies = 0;
  int reductions = 0;
};

// Rank 0's attribute is older than the preload's, and the others' are younger.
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
    if (worldRank() == 0) {
      MPI_Comm_set_attr(comm, key, nullptr);
    }
    warm(comm);
    if (worldRank() != 0) {
      MPI_Comm_set_attr(comm, key, nullptr);
    }
  }
  MPI_Comm_free_keyval(&key);
  EXPECT_EQ(callbacks.copies, 0);
  EXPECT_EQ(callbacks.reductions, 1);
  warm(Duplicate());  // It has the same handle, and must start afresh.
}

TEST(Communicators, OneMayBeFreedWithMessagesPending) {
  MPI_Request request = MPI_REQUEST_NULL;
  int received = -1;
  {
    const Duplicate comm;
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
    EXPECT_TRUE(takes(comm));
    warm(comm);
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
    inBothStages([&](MPI_Comm comm) {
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
  inBothStages([&](MPI_Comm comm) {
    std::this_thread::sleep_for(std::chrono::milliseconds(worldRank() == 1 ? 300 : 0));
    const auto before = sleeps();
    EXPECT_TRUE(takes(comm));
    EXPECT_LT(sleeps() - before, 20);  // Naps of 4 ms would make it about 100.
  });
}

TEST(Progress, NonblockingCollectivesOnTheSameCommunicatorMoveToo) {
  inBothStages([](MPI_Comm comm) {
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

// See src/preload/duplications.h. One rank gets further with it than the others.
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
    if (round % 4 == 0) {
      warm(comm);
    }
    EXPECT_TRUE(takes(comm, 100));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_TRUE(takes(copy));
    MPI_Comm_free(&copy);
  }
}

/// Rank 0 starts to duplicate `other` before the set-up of `comm`, and the rest after it.
void setUpAroundADuplication(MPI_Comm comm, MPI_Comm other) {
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  if (worldRank() == 0) {
    MPI_Comm_idup(other, &copy, &request);
  }
  warm(comm);
  EXPECT_TRUE(takes(comm, 100'000));
  if (worldRank() != 0) {
    MPI_Comm_idup(other, &copy, &request);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_TRUE(takes(comm));
  MPI_Comm_free(&copy);
}

TEST(Progress, ASetUpDoesNotWaitForAnotherCommunicatorsDuplication) {
  setUpAroundADuplication(Duplicate(), MPI_COMM_WORLD);
  EXPECT_TRUE(takes(MPI_COMM_WORLD));
  const Duplicate older;
  setUpAroundADuplication(Duplicate(), older);
}

TEST(ApartWorld, ItsSetUpDoesNotWaitForAnotherCommunicatorsDuplication) {
  setUpAroundADuplication(MPI_COMM_WORLD, Duplicate());
}

TEST(Threads, ASetUpDoesNotWaitForAnotherThreadsDuplication) {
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
  warm(comm);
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
          if (call == 5) {
            warm(comm);
          }
          EXPECT_TRUE(takes(comm, count));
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
