// Shared buffers with ranks that fork, give up or leave.
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "jobs/job.h"

namespace allfold::test {
namespace {

constexpr size_t kSharedCount = size_t{1} << 20;

/// The status of a forked child that runs `action`.
template <typename Action>
int statusOfChild(Action action) {
  const pid_t child = fork();
  if (child == 0) {
    action();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

/// The memory that the host's ranks have committed.
size_t committedBytes() {
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    struct stat status{};
    if (read_symlink(entry, gone).string().starts_with("/memfd:allfold") &&
        stat(entry.path().c_str(), &status) == 0) {
      return static_cast<size_t>(status.st_blocks) * 512;
    }
  }
  return 0;
}

TEST(Sharing, AForkedChildCannotChangeOrFreeItsParentsBuffer) {
  Job(2, [](Rank& self) {
    Communicator comm = self.connect();
    SharedBuffer buffer = comm.allocate(kSharedCount * sizeof(int));
    int* values = buffer.data<int>();
    std::fill_n(values, kSharedCount, 1);
    const int status = statusOfChild([&] {
      static_cast<void>(signal(SIGSEGV, [](int /*number*/) { _exit(11); }));
      *static_cast<volatile int*>(values) = -1;
    });
    EXPECT_EQ(WEXITSTATUS(status), 11);
    EXPECT_EQ(statusOfChild([&] { buffer = {}; }), 0);
    comm.allreduce(values, values, kSharedCount, Op::sum);
    EXPECT_EQ(std::count(values, values + kSharedCount, 2), kSharedCount);
  }).expectSuccess();
}

TEST(Sharing, FreedMemoryGoesBackToTheSystem) {
  Job(2, [](Rank& self) {
    Communicator comm = self.connect();
    {
      const SharedBuffer first = comm.allocate(size_t{150} << 20);
      const SharedBuffer second = comm.allocate(size_t{150} << 20);
      EXPECT_GE(committedBytes(), size_t{600} << 20);
      comm.barrier();
    }
    comm.barrier();
    EXPECT_LT(committedBytes(), size_t{10} << 20);
  }).expectSuccess();
}

// Rank 1 comes to the call after rank 0 has given up on it, and has reused its buffer.
TEST(Sharing, ALateRankNeitherTrustsNorWritesABufferThatWasReused) {
  using Call = std::function<void(Communicator&, int*)>;
  for (const Call& call : std::vector<Call>{
           [](Communicator& comm, int* data) { comm.broadcast(data, kSharedCount, 0); },
           [](Communicator& comm, int* data) { comm.broadcast(data, kSharedCount, 1); },
           [](Communicator& comm, int* data) {
             const size_t half = kSharedCount / 2;
             comm.gather(data + comm.rank() * half, data, half, 0);
           },
           [](Communicator& comm, int* data) {
             comm.rank() == 0 ? comm.send(data, kSharedCount / 4, 1)
                              : void(comm.receive(data, kSharedCount, 0));
           }}) {
    Job(2, [&](Rank& self) {
      Communicator comm = self.connect({.timeout = 1s});
      const SharedBuffer buffer = comm.allocate(kSharedCount * sizeof(int));
      const std::span values(buffer.data<int>(), kSharedCount);
      std::ranges::fill(values, 1);
      if (self.rank == 0) {
        EXPECT_THROW(call(comm, values.data()), Error);
        std::ranges::fill(values, -1);
      }
      self.reach(1);
      self.awaitAll(1);
      bool threw = self.rank == 0;
      try {
        self.rank == 1 ? call(comm, values.data()) : void();
      } catch (const Error&) {
        threw = true;
      }
      self.reach(2);
      self.awaitAll(2);
      EXPECT_TRUE(threw || std::ranges::count(values, -1) == 0);
      EXPECT_TRUE(self.rank == 1 || std::cmp_equal(std::ranges::count(values, -1), kSharedCount));
    }).expectSuccess();
  }
}

// The sender stops on a page in the middle of its message, until the receiver has given up and
// reused its buffer.
TEST(Sharing, ALateSenderDoesNotWriteABufferThatWasReused) {
  Job(2, [](Rank& self) {
    constexpr size_t kBytes = kSharedCount * sizeof(int);
    Communicator comm = self.connect({.timeout = 1s});
    const SharedBuffer buffer = comm.allocate(kBytes);
    const std::span values(buffer.data<int>(), kSharedCount);
    if (self.rank == 0) {
      EXPECT_THROW(comm.receive(values.data(), kSharedCount, 1), Error);
      std::ranges::fill(values, -1);
      self.reach(1);
    } else {
      static const Rank* const sender = &self;
      static void* const message =
          mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      std::memset(message, 1, kBytes);
      ASSERT_EQ(mprotect(static_cast<char*>(message) + kBytes / 2, kBytes / 2, PROT_NONE), 0);
      static_cast<void>(signal(SIGSEGV, [](int /*number*/) {
        sender->reach(1);
        sender->awaitAll(1);
        mprotect(message, kBytes, PROT_READ);
      }));
      EXPECT_THROW(comm.send(static_cast<int*>(message), kSharedCount, 0); comm.barrier(), Error);
    }
    self.reach(2);
    self.awaitAll(2);
    EXPECT_TRUE(self.rank == 1 || std::cmp_equal(std::ranges::count(values, -1), kSharedCount));
  }).expectSuccess();
}

TEST(Sharing, ABufferThatWasInAFailedCallStillGivesRightResults) {
  Job(2, [](Rank& self) {
    Communicator healthy = self.connect();
    Communicator failing = self.connect({.timeout = 200ms});
    const SharedBuffer buffer = healthy.allocate(kSharedCount * sizeof(int));
    int* values = buffer.data<int>();
    if (self.rank == 0) {
      EXPECT_THROW(failing.allreduce(values, values, kSharedCount, Op::sum), Error);
    }
    std::fill_n(values, kSharedCount, 1);
    healthy.allreduce(values, values, kSharedCount, Op::sum);
    EXPECT_EQ(std::count(values, values + kSharedCount, 2), kSharedCount);
  }).expectSuccess();
}

}  // namespace
}  // namespace allfold::test
