#include "ranks/world.h"

namespace allfold::test {
namespace {

using namespace std::chrono_literals;

TEST(Faults, ARankThatNeverCallsIsATimeout) {
  ALLFOLD_NEED_RANKS(2);
  Communicator observer = connect();
  for (const bool sharedMemory : {true, false}) {
    observer.barrier();
    Communicator comm = connect({.sharedMemory = sharedMemory, .timeout = 2s});
    if (comm.rank() == 0) {
      EXPECT_TRUE(fails(ErrorCode::timeout, {"waiting for rank "}, [&] { comm.barrier(); }));
      EXPECT_TRUE(fails(ErrorCode::timeout, {"has failed"}, [&] { comm.barrier(); }));
    }
    observer.barrier();
  }
}

TEST(Faults, LateMessagesNeverReachTheNextCommunicator) {
  ALLFOLD_NEED_RANKS(2);
  Communicator observer = connect();
  observer.barrier();
  {
    Communicator comm = connect({.sharedMemory = false, .timeout = 2s});
    observer.barrier();
    if (comm.rank() == 0) {
      EXPECT_THROW(comm.barrier(), Error);
    }
    observer.barrier();
    // Whether this fails depends on what rank 0 had sent.
    static_cast<void>(fails(ErrorCode::remote, {}, [&] { comm.barrier(); }));
  }
  observer.barrier();
  Communicator next = connect({.sharedMemory = false});
  for (int call = 0; call < 10; ++call) {
    EXPECT_TRUE(works(next));
  }
}

TEST(Faults, AnAbortReachesEveryRank) {
  ALLFOLD_NEED_RANKS(2);
  Communicator observer = connect();
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    observer.barrier();
    if (comm.rank() == 1) {
      comm.abort();
    } else {
      EXPECT_TRUE(fails(ErrorCode::remote, {"rank 1"}, [&] { comm.barrier(); })) << name;
    }
    observer.barrier();
  }
}

TEST(Faults, ARankThatLeavesItsHostIsAnError) {
  ALLFOLD_NEED_RANKS(2);
  Communicator observer = connect();
  if (observer.describe().find("on 1 host") == std::string::npos) {
    GTEST_SKIP() << "it takes one host";
  }
  if (Communicator comm = connect(); comm.rank() != 1) {
    EXPECT_TRUE(fails(ErrorCode::remote, {"rank 1"}, [&] { comm.barrier(); }));
  }
  observer.barrier();
}

}  // namespace
}  // namespace allfold::test
