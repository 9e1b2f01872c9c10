#include "ranks/world.h"

namespace allfold::test {
namespace {

using namespace std::chrono_literals;

TEST(Faults, ARankThatNeverCallsIsATimeout) {
  ALLFOLD_NEED_RANKS(2);
  Communicator observer = connect();
  for (const bool sharedMemory : {true, false}) {
    observer.barrier();
    Communicator comm = connect({.sharedMemory = sharedMemory, .timeout = 1s});
    if (comm.rank() == 0) {
      EXPECT_TRUE(fails(ErrorCode::timeout, {"waiting for rank "}, [&] { comm.barrier(); }));
      EXPECT_TRUE(fails(ErrorCode::timeout, {"has failed"}, [&] { comm.barrier(); }));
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
