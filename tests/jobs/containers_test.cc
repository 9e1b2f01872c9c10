// What containers take away. These run in network and mount namespaces of their own.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "jobs/job.h"

namespace allfold::test {
namespace {

void setLoopback(bool up) {
  const int handle = socket(AF_INET, SOCK_DGRAM, 0);
  ASSERT_GE(handle, 0);
  ifreq request{};
  std::string_view("lo").copy(request.ifr_name, 2);
  request.ifr_flags = up ? IFF_UP : 0;
  EXPECT_EQ(ioctl(handle, SIOCSIFFLAGS, &request), 0);
  close(handle);
}

class Containers : public testing::Test {
 protected:
  void SetUp() override {
    // Without root, a user namespace gives the right to make the others.
    static const bool isolated = [] {
      const std::string user = "0 " + std::to_string(geteuid()) + " 1";
      const std::string group = "0 " + std::to_string(getegid()) + " 1";
      if (geteuid() != 0 && unshare(CLONE_NEWUSER) == 0) {
        std::ofstream("/proc/self/setgroups") << "deny";
        std::ofstream("/proc/self/uid_map") << user;
        std::ofstream("/proc/self/gid_map") << group;
      }
      return unshare(CLONE_NEWNET | CLONE_NEWNS) == 0 &&
             mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
    }();
    if (!isolated) {
      GTEST_SKIP() << "this machine does not allow namespaces";
    }
    setLoopback(true);
  }
};

void forbid(uint32_t call) {
  std::array<sock_filter, 4> steps{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{steps.size(), steps.data()};
  EXPECT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  EXPECT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

/// Large calls and shared buffers work on as many hosts, and the log has as many complaints.
void expectToWork(Rank& self, const std::string& hosts, int complaints = 0) {
  testing::internal::CaptureStderr();
  Communicator comm = self.connect({.log = true});
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(log, '\n'), 1 + complaints) << log;
  EXPECT_EQ(log.find("uses no shared memory: cannot") != std::string::npos, complaints > 0) << log;
  EXPECT_NE(comm.describe().find(hosts), std::string::npos) << comm.describe();

  testing::internal::CaptureStderr();
  constexpr size_t kCount = 6'000'000;
  const SharedBuffer buffer = comm.allocate(kCount * sizeof(int));
  std::fill_n(buffer.data<int>(), kCount, 1);
  comm.allreduce(buffer.data<int>(), buffer.data<int>(), kCount, Op::sum);
  const bool right = sums(comm, 1'000'000);
  testing::internal::GetCapturedStderr();
  EXPECT_TRUE(right);
  EXPECT_EQ(std::count(buffer.data<int>(), buffer.data<int>() + kCount, comm.size()), kCount);
}

TEST_F(Containers, DevShmDoesNotMatter) {
  for (const auto& [folder, flags, size] : {std::tuple{"/dev/shm", 0UL, "size=64m"},
                                            {"/dev/shm", 0, "size=1m"},
                                            {"/dev/shm", MS_RDONLY, ""},
                                            {"/dev", 0, ""}}) {
    ASSERT_EQ(mount("tmpfs", folder, "tmpfs", flags, size), 0);
    Job(3, [](Rank& self) { expectToWork(self, "on 1 host"); }).expectSuccess();
    EXPECT_TRUE(std::filesystem::is_empty(folder));
    umount(folder);
  }
}

TEST_F(Containers, SeparatePidAndIpcNamespacesWithoutPtrace) {
  Job job(3, [](Rank& self) {
    ASSERT_EQ(unshare(CLONE_NEWPID | CLONE_NEWIPC), 0);
    if (const pid_t child = fork(); child != 0) {
      int status = -1;
      waitpid(child, &status, 0);
      _exit(status == 0 ? 0 : 1);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    forbid(SYS_ptrace);
    forbid(SYS_process_vm_readv);
    EXPECT_EQ(getpid(), 1);
    expectToWork(self, "on 1 host");
    Communicator comm = self.connect();
    self.reach(1);
    std::this_thread::sleep_for(self.rank == 1 ? 1min : 0min);
    comm.barrier();
  });
  job.awaitAll(1);
  job.signal(1, SIGKILL);
  for (const int rank : {0, 2}) {
    const Outcome& outcome = job.wait(rank, 10s);
    EXPECT_EQ(outcome.code, ErrorCode::remote);
    EXPECT_EQ(outcome.blamed, 1);
  }
}

/// `skip` moves the input to another address.
bool scatters(Communicator& comm, size_t skip = 0) {
  constexpr size_t kBlock = 200'000;
  static const std::vector<int> in(5 * kBlock, 7);
  std::vector<int> out(kBlock, -1);
  comm.scatter(in.data() + skip, out.data(), kBlock, 1);
  return out.front() == 7 && out.back() == 7;
}

TEST_F(Containers, SingleCopyIsOffOnAllIfOneRankCannotOrWillNot) {
  for (const bool forbidden : {true, false}) {
    Job(4, [&](Rank& self) {
      if (self.rank == 1) {
        forbidden ? forbid(SYS_process_vm_readv)
                  : static_cast<void>(setenv("ALLFOLD_SINGLE_COPY", " Off", 1));
      }
      testing::internal::CaptureStderr();
      Communicator comm = self.connect();
      forbid(SYS_process_vm_readv);
      EXPECT_TRUE(scatters(comm));
      EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
      EXPECT_EQ(comm.describe().find("single copy"), std::string::npos);
    }).expectSuccess();
  }
}

TEST_F(Containers, AnUnreadableBufferIsStagedOrElseAnError) {
  Job(4, [](Rank& self) {
    Communicator comm = self.connect();
    if (comm.describe().find("single copy") == std::string::npos) {
      std::cout << "skipped: this machine does not let ranks read each other's memory\n";
      return;
    }
    EXPECT_TRUE(scatters(comm));
    EXPECT_EQ(comm.describeLastCall(), "in shared memory, by single copy");
    comm.barrier();
    if (self.rank == 1) {
      forbid(SYS_process_vm_readv);
    }
    EXPECT_TRUE(scatters(comm, 1));
    EXPECT_EQ(comm.describeLastCall(), "in shared memory");
    comm.barrier();
    if (self.rank == 2) {
      forbid(SYS_process_vm_readv);
    }
    // The root remembers that its first buffer was readable. A rank that is done hears in the
    // barrier.
    EXPECT_TRUE(fails(self.rank == 2 ? ErrorCode::system : ErrorCode::remote,
                      {self.rank == 2 ? "ALLFOLD_SINGLE_COPY=0" : "rank 2"}, [&] {
                        scatters(comm);
                        comm.barrier();
                      }));
  }).expectSuccess();
}

TEST_F(Containers, ARankThatCannotShareMemoryUsesTheNetwork) {
  Job(4, [](Rank& self) {
    if (self.rank == 1) {
      forbid(SYS_fallocate);
    }
    expectToWork(self, "on 2 hosts", self.rank == 1 ? 1 : 0);
  }).expectSuccess();
  Job(2, [](Rank& self) {
    forbid(SYS_memfd_create);
    expectToWork(self, "on 2 hosts", 1);
  }).expectSuccess();
  Job(2, [](Rank& self) {
    const rlimit small{1 << 20, 1 << 20};
    setrlimit(RLIMIT_FSIZE, &small);
    expectToWork(self, "on 2 hosts", 1);
  }).expectSuccess();
}

TEST_F(Containers, SegmentsArePrivateAndHaveNoName) {
  Job(2, [](Rank& self) {
    const Communicator comm = self.connect();
    int segments = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      struct stat status{};
      if (read_symlink(entry).string().starts_with("/memfd:allfold")) {
        ++segments;
        EXPECT_EQ(stat(entry.path().c_str(), &status), 0);
        EXPECT_EQ(status.st_mode & 0777, 0600U);
        EXPECT_EQ(status.st_nlink, 0U) << "so it goes with its last process, however that ends";
      }
    }
    EXPECT_EQ(segments, 1);
  }).expectSuccess();
}

/// Covers the real control groups with files that say `lines`, in this mount namespace only.
class FakeControlGroup {
 public:
  explicit FakeControlGroup(const std::map<std::string, std::string>& lines) {
    EXPECT_EQ(mount("tmpfs", kRoot, "tmpfs", 0, ""), 0);
    for (const auto& [name, line] : lines) {
      const std::filesystem::path file = std::filesystem::path(kRoot) / name;
      std::filesystem::create_directories(file.parent_path());
      std::ofstream(file) << line << '\n';
    }
    std::ofstream(std::string(kRoot) + "/membership") << "3:memory:/\n2:cpu,cpuacct:/\n0::/job\n";
  }
  FakeControlGroup(const FakeControlGroup&) = delete;
  FakeControlGroup& operator=(const FakeControlGroup&) = delete;
  ~FakeControlGroup() { umount2(kRoot, MNT_DETACH); }

  /// For a rank.
  static void join() {
    EXPECT_EQ(mount((std::string(kRoot) + "/membership").c_str(), "/proc/self/cgroup", nullptr,
                    MS_BIND, nullptr),
              0);
  }

 private:
  static constexpr const char* kRoot = "/sys/fs/cgroup";
};

using GroupFiles = std::map<std::string, std::string>;

TEST_F(Containers, MemoryBeyondTheLimitIsAnError) {
  for (const GroupFiles& files :
       {GroupFiles{{"job/memory.max", "268435456"}, {"job/memory.swap.max", "0"}},
        GroupFiles{
            {"memory.max", "268435456"}, {"memory.swap.max", "0"}, {"job/memory.max", "max"}},
        GroupFiles{{"memory/memory.limit_in_bytes", "268435456"},
                   {"memory/memory.memsw.limit_in_bytes", "268435456"}}}) {
    const FakeControlGroup group(files);
    for (const bool sharedMemory : {true, false}) {
      Job(2, [&](Rank& self) {
        FakeControlGroup::join();
        Communicator comm = self.connect({.sharedMemory = sharedMemory});
        EXPECT_TRUE(fails(ErrorCode::system, {"container", "268435456"},
                          [&] { comm.allocate(size_t{300} << 20); }));
        EXPECT_NE(comm.allocate(1 << 20).data(), nullptr);
        EXPECT_TRUE(sums(comm));
      }).expectSuccess();
    }
  }
}

// Without a quota, a rank stays awake through waits as short as these.
TEST_F(Containers, WaitsSleepUnderAQuotaOfFewerCoresThanRanks) {
  for (const GroupFiles& files :
       {GroupFiles{{"job/cpu.max", "150000 100000"}},
        GroupFiles{{"cpu/cpu.cfs_quota_us", "50000"}, {"cpu/cpu.cfs_period_us", "100000"}}}) {
    const FakeControlGroup group(files);
    Job(2, [](Rank& self) {
      FakeControlGroup::join();
      Communicator comm = self.connect();
      rusage before{};
      rusage after{};
      getrusage(RUSAGE_THREAD, &before);
      for (int call = 0; call < 100; ++call) {
        std::this_thread::sleep_for(self.rank == 1 ? 1ms : 0ms);
        comm.barrier();
      }
      getrusage(RUSAGE_THREAD, &after);
      EXPECT_GT(after.ru_nvcsw - before.ru_nvcsw, 50);
    }).expectSuccess();
  }
}

TEST_F(Containers, ACutLinkIsATimeout) {
  for (const bool syncPairs : {true, false}) {
    Job job(2, [&](Rank& self) {
      Communicator comm =
          self.connect({.sharedMemory = false, .timeout = 1s, .glooSyncPairs = syncPairs});
      self.reach(1);
      while (sums(comm, 1'000'000)) {
      }
    });
    job.awaitAll(1);
    std::this_thread::sleep_for(50ms);
    setLoopback(false);
    for (const int rank : {0, 1}) {
      const Outcome& outcome = job.wait(rank, 10s);
      EXPECT_EQ(outcome.code, ErrorCode::timeout) << outcome.message.data();
      EXPECT_EQ(outcome.blamed, 1 - rank);
    }
    setLoopback(true);
  }
}

}  // namespace
}  // namespace allfold::test
