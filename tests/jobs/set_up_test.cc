// A rank that runs out of something while the ranks connect, and stays alive.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <thread>

#include "jobs/job.h"
#include "support/allocations.h"

namespace {
std::atomic<bool> delaysPeerNames = false;
}  // namespace

// Gloo's I/O thread calls it on a new connection, and ends the process if that has been reset.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved.
extern "C" [[gnu::visibility("default")]] int getpeername(int socket, sockaddr* address,
                                                          socklen_t* length) noexcept {
  if (delaysPeerNames) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return static_cast<int>(syscall(SYS_getpeername, socket, address, length));
}

namespace allfold::test {
namespace {

/// Rank 1 runs `connect` in the place of fromGloo(). Far below the timeout, all must have an
/// answer.
void expectPromptErrors(
    int size, const Options& options, std::string_view cause,
    const std::function<Communicator(const std::shared_ptr<::gloo::Context>&)>& connect) {
  Job(size, [&](Rank& self) {
    const auto context = self.connectContext();
    self.reach(1);
    self.awaitAll(1);
    delaysPeerNames = self.rank != 1;
    try {
      Communicator comm = self.rank == 1 ? connect(context) : fromGloo(context, options);
      EXPECT_TRUE(sums(comm));
      self.reach(2);
      self.awaitAll(2);
    } catch (const Error& error) {
      SCOPED_TRACE(testing::Message() << "rank " << self.rank << ": " << error.what());
      EXPECT_EQ(error.code(), self.rank == 1 ? ErrorCode::system : ErrorCode::remote);
      EXPECT_TRUE(self.rank == 1 ? std::string_view(error.what()).find(cause) != std::string::npos
                                 : error.rank() == 1);
      self.reach(2);
      self.awaitAll(2);
    }
  }).expectSuccess(20s);
}

TEST(SetUp, WithTooFewDescriptors) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "UBSan needs descriptors of its own to check an object's type";
#endif
  for (rlim_t spare = 0; spare < 8; ++spare) {
    SCOPED_TRACE(testing::Message() << spare << " to spare");
    expectPromptErrors(3, {}, "Too many open files", [&](const auto& context) {
      const int next = open("/dev/null", O_RDONLY);
      close(next);
      const rlimit limit{static_cast<rlim_t>(next) + spare, static_cast<rlim_t>(next) + spare};
      setrlimit(RLIMIT_NOFILE, &limit);
      return fromGloo(context);
    });
  }
}

/// One that the test and its ranks share.
class SharedFlag {
 public:
  SharedFlag() = default;
  SharedFlag(const SharedFlag&) = delete;
  SharedFlag& operator=(const SharedFlag&) = delete;
  ~SharedFlag() { munmap(memory_, 1); }

  void set(bool value) const { *static_cast<bool*>(memory_) = value; }
  bool get() const { return *static_cast<bool*>(memory_); }

 private:
  void* memory_ = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
};

void failEachAllocation(const Route& route) {
  const Options options = route.optionsOf(1);
  for (const bool forGood : {false, true}) {
    const SharedFlag happened;
    happened.set(true);
    for (long index = 0; happened.get() && !testing::Test::HasFailure(); ++index) {
      SCOPED_TRACE(testing::Message() << "allocation " << index << (forGood ? " and on" : ""));
      expectPromptErrors(2, route.optionsOf(0), "", [&](const auto& context) {
        spareOtherThreads();
        const FailingAllocation failing(index, forGood);
        Communicator comm = fromGloo(context, options);
        happened.set(FailingAllocation::happened());
        return comm;
      });
    }
  }
}

TEST(FullSetUp, WithEachAllocationFailing) {
  failEachAllocation(routes().front());
}

TEST(FullSetUp, WithEachAllocationFailingOnBoundBuffers) {
  failEachAllocation({"bound buffers", 1, false});
}

}  // namespace
}  // namespace allfold::test
