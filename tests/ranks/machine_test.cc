// What the ranks find out about their machine.
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <locale>

#include "comm/adapter.h"
#include "ranks/world.h"
#include "run/host_level.h"

namespace {
std::atomic<int> onlyCpu = -1;
}  // namespace

// While onlyCpu is set, it stands in for a kernel with 2,048 CPUs.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved.
extern "C" [[gnu::visibility("default")]] int sched_getaffinity(pid_t thread, size_t bytes,
                                                                cpu_set_t* cpus) noexcept {
  CPU_ZERO_S(bytes, cpus);
  if (onlyCpu < 0) {
    return syscall(SYS_sched_getaffinity, thread, bytes, cpus) < 0 ? -1 : 0;
  }
  if (bytes < CPU_ALLOC_SIZE(2048)) {
    errno = EINVAL;
    return -1;
  }
  CPU_SET_S(onlyCpu, bytes, cpus);
  return 0;
}

namespace allfold::test {
namespace {

TEST(Machine, HasACoreForEachRankAmongThousands) {
  ALLFOLD_NEED_RANKS(2);
  for (const bool shared : {false, true}) {
    onlyCpu = shared ? 2000 : 1023 + worldRank();
    Communicator comm = connect();
    onlyCpu = -1;
    const detail::HostLevel* host = detail::Adapter::onlyHostOf(comm);
    if (host == nullptr) {
      GTEST_SKIP() << "it takes one host";
    }
    EXPECT_EQ(host->handshake.capacity() > 4096, shared)
        << "only ranks that share cores carry more";
    EXPECT_TRUE(works(comm));
  }
}

TEST(Machine, IsTheSameInEveryLocale) {
  struct Separators : std::numpunct<char> {
   protected:
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::string expected = connect().describe();
  const std::locale before = std::locale::global(
      worldRank() == 0 ? std::locale(std::locale(), new Separators) : std::locale());
  Communicator comm = connect();
  EXPECT_EQ(comm.describe(), expected);
  EXPECT_TRUE(works(comm));
  std::locale::global(before);
}

}  // namespace
}  // namespace allfold::test
