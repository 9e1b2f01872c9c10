#include "jobs/job.h"

#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <numeric>
#include <thread>

namespace allfold::test {
namespace {

[[noreturn]] void runRank(Rank rank, const std::function<void(Rank&)>& body, Outcome& outcome) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const auto& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
  const int failuresBefore = result.total_part_count();
  try {
    body(rank);
  } catch (const Error& error) {
    outcome.threw = true;
    outcome.code = error.code();
    outcome.blamed = error.rank();
    std::string_view(error.what()).copy(outcome.message.data(), outcome.message.size() - 1);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "rank " << rank.rank << " threw " << error.what();
  }
  outcome.when = Clock::now();
  std::cout.flush();
  _exit(result.total_part_count() > failuresBefore ? 1 : 0);
}

}  // namespace

Options Route::optionsOf(int rank) const {
  return {.hostId = std::to_string(rank / ranksPerHost), .glooSyncPairs = syncPairs};
}

std::vector<Route> routes() {
  return {{"one host", 1000},
          {"sync pairs", 1},
          {"bound buffers", 1, false},
          {"two to a host", 2},
          {"two to a host, with bound buffers", 2, false}};
}

std::shared_ptr<::gloo::Context> Rank::connectContext(std::vector<int> members) {
  if (members.empty()) {
    members.resize(static_cast<size_t>(size));
    std::iota(members.begin(), members.end(), 0);
  }
  const auto folder = store_ / std::to_string(contexts_++);
  const auto own = std::ranges::find(members, rank);
  if (own == members.end()) {
    return nullptr;
  }
  std::filesystem::create_directories(folder);
  return connectGloo(static_cast<int>(own - members.begin()), static_cast<int>(members.size()),
                     std::make_shared<::gloo::rendezvous::FileStore>(folder),
                     ::gloo::transport::tcp::CreateDevice("127.0.0.1"), 2min);
}

void Rank::awaitAll(int stage) const {
  const auto deadline = Clock::now() + 60s;
  while (std::ranges::any_of(outcomes_, [&](const Outcome& one) { return one.stage < stage; })) {
    ASSERT_LT(Clock::now(), deadline) << "a rank did not reach stage " << stage;
    std::this_thread::sleep_for(200us);
  }
}

Job::Job(int size, const std::function<void(Rank&)>& body) {
  std::string folder = std::filesystem::temp_directory_path() / "allfold-job-XXXXXX";
  store_ = mkdtemp(folder.data());
  const auto count = static_cast<size_t>(size);
  outcomes_ = {static_cast<Outcome*>(mmap(nullptr, count * sizeof(Outcome), PROT_READ | PROT_WRITE,
                                          MAP_SHARED | MAP_ANONYMOUS, -1, 0)),
               count};
  std::cout.flush();
  for (int rank = 0; rank < size; ++rank) {
    const pid_t process = fork();
    if (process < 0) {
      throw std::runtime_error("cannot fork");
    }
    if (process == 0) {
      runRank({rank, size, store_, outcomes_}, body, outcomes_[static_cast<size_t>(rank)]);
    }
    processes_.push_back(process);
  }
}

Job::~Job() {
  for (const pid_t process : processes_) {
    if (process != 0) {
      kill(process, SIGKILL);
      waitpid(process, nullptr, 0);
    }
  }
  munmap(outcomes_.data(), outcomes_.size_bytes());
  std::filesystem::remove_all(store_);
}

void Job::signal(int rank, int number) {
  kill(processes_[static_cast<size_t>(rank)], number);
}

const Outcome& Job::wait(int rank, Clock::duration limit) {
  pid_t& process = processes_[static_cast<size_t>(rank)];
  const auto deadline = Clock::now() + limit;
  int status = 0;
  while (process != 0 && Clock::now() < deadline) {
    process = waitpid(process, &status, WNOHANG) == process ? 0 : process;
    std::this_thread::sleep_for(process != 0 ? 2ms : 0ms);
  }
  EXPECT_EQ(process, 0) << "rank " << rank << " hangs";
  EXPECT_EQ(status, 0) << "is the wait status of rank " << rank;
  return outcomes_[static_cast<size_t>(rank)];
}

void Job::expectSuccess(Clock::duration limit) {
  for (size_t rank = 0; rank < processes_.size(); ++rank) {
    const Outcome& outcome = wait(static_cast<int>(rank), limit);
    EXPECT_FALSE(outcome.threw) << "rank " << rank << ": " << outcome.message.data();
  }
}

bool sums(Collectives& comm, size_t count) {
  std::vector<int> values(count, comm.rank() + 1);
  comm.allreduce(values.data(), values.data(), count, Op::sum);
  return values == std::vector(count, comm.size() * (comm.size() + 1) / 2);
}

}  // namespace allfold::test
