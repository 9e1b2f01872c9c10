#include "sim/job.h"

#include <sys/mman.h>

#include <cmath>

#include "base/bytes.h"
#include "base/stack_switch.h"
#include "comm/in_process.h"
#include "shm/layout.h"
#include "sim/pages.h"

namespace bench::sim {

namespace detail = allfold::detail;

class Job::Ranks {
 public:
  Ranks(const Cluster& cluster, bool movesData)
      : network_(cluster),
        hostsOfRanks_(cluster.hostsOfRanks()),
        stacks_(hostsOfRanks_.size() * kStackBytes),
        contexts_(hostsOfRanks_.size()),
        waiting_(cluster.hosts.size()) {
    detail::WaitPolicy policy;
    policy.awaitCounter = [this](const std::atomic<uint64_t>& counter, uint64_t value) {
      waitingOnHostOf(current_).push_back({current_, &counter, value});
      suspend();
    };
    const auto rounded = [](double value) { return static_cast<uint32_t>(std::lround(value)); };
    communicators_ = detail::makeRanksInProcess(
        hostsOfRanks_,
        {rounded(cluster.hop()), rounded(cluster.overhead), rounded(1000 * cluster.byteTime)},
        policy, [&](int rank) { return std::make_unique<Transport>(*this, rank, movesData); });
  }

  Outcome run(const std::function<void(allfold::Communicator&)>& work) {
    work_ = &work;
    running = this;
    unfinished_ = contexts_.size();
    for (size_t rank = 0; rank < contexts_.size(); ++rank) {
      ucontext_t& context = contexts_[rank];
      getcontext(&context);
      context.uc_stack.ss_sp = stacks_.data() + rank * kStackBytes;
      context.uc_stack.ss_size = kStackBytes;
      context.uc_link = &scheduler_;
      makecontext(&context, [] { running->enter(); }, 0);
    }
    network_.run([this](int rank) { resume(rank); });
    if (error_) {
      std::rethrow_exception(error_);
    }
    if (unfinished_ > 0) {
      throw std::logic_error("the simulated ranks are all waiting for each other");
    }
    return {network_.finishTime(), network_.traffic()};
  }

  allfold::Communicator& firstRank() { return communicators_.front(); }

 private:
  static constexpr size_t kStackBytes = 512 * detail::kKiB;

  struct Waiter {
    int rank;
    const std::atomic<uint64_t>* counter;
    uint64_t value;
  };

  class Transport final : public detail::Transport {
   public:
    Transport(Ranks& ranks, int rank, bool movesData)
        : detail::Transport(rank, static_cast<int>(ranks.contexts_.size())),
          ranks_(ranks),
          movesData_(movesData) {}

    std::string_view name() const override { return "a simulated network"; }
    bool movesData() const override { return movesData_; }
    int awaited() override { return allfold::Error::kNoRank; }
    bool abandon(int /*culprit*/) noexcept override { return true; }

    void post(std::span<const detail::Message> sends,
              std::span<const detail::Message> receives) override {
      batches_.push({transfersOf(receives), ranks_.network_.send(rank(), transfersOf(sends))});
      catchUp();
    }

    bool test() override {
      while (!ranks_.network_.complete(rank(), batches_.front())) {
        ranks_.suspend();
      }
      batches_.pop();
      catchUp();
      return true;
    }

   private:
    static std::vector<Transfer> transfersOf(std::span<const detail::Message> messages) {
      std::vector<Transfer> transfers;
      transfers.reserve(messages.size());
      for (const detail::Message& message : messages) {
        transfers.push_back({message.peer, message.bytes, message.data});
      }
      return transfers;
    }

    // Suspends the rank until the network's time reaches the rank's clock. Otherwise its peers
    // would see its next writes to shared memory too early.
    void catchUp() {
      if (ranks_.network_.mustSleep(rank())) {
        ranks_.suspend();
      }
    }

    Ranks& ranks_;
    bool movesData_;
    std::queue<Batch> batches_;
  };

  std::vector<Waiter>& waitingOnHostOf(int rank) {
    return waiting_[static_cast<size_t>(hostsOfRanks_[static_cast<size_t>(rank)])];
  }

  void enter() {
    schedulerStack_ = detail::arrive(nullptr);
    try {
      (*work_)(communicators_[static_cast<size_t>(current_)]);
    } catch (...) {
      error_ = error_ ? error_ : std::current_exception();
    }
    --unfinished_;
    detail::leaveFor(schedulerStack_, nullptr);
  }

  void resume(int rank) {
    current_ = rank;
    const ucontext_t& context = contexts_[static_cast<size_t>(rank)];
    detail::switchTo(context,
                     {stacks_.data() + static_cast<size_t>(rank) * kStackBytes, kStackBytes},
                     scheduler_);
    std::erase_if(waitingOnHostOf(rank), [&](const Waiter& waiter) {
      const bool isOver = !detail::isBefore(waiter.counter->load(), waiter.value);
      if (isOver) {
        network_.wake(waiter.rank);
      }
      return isOver;
    });
  }

  void suspend() {
    detail::switchTo(scheduler_, schedulerStack_, contexts_[static_cast<size_t>(current_)]);
  }

  static inline Ranks* running = nullptr;  // makecontext cannot pass a pointer.

  Network network_;
  std::vector<int> hostsOfRanks_;
  Pages stacks_;
  std::vector<ucontext_t> contexts_;
  // For each host, the ranks that wait on its shared memory.
  std::vector<std::vector<Waiter>> waiting_;
  std::vector<allfold::Communicator> communicators_;
  const std::function<void(allfold::Communicator&)>* work_ = nullptr;
  ucontext_t scheduler_{};
  detail::Stack schedulerStack_;
  int current_ = 0;
  size_t unfinished_ = 0;
  std::exception_ptr error_;
};

Job::Job(const Cluster& cluster, bool movesData)
    : ranks_(std::make_unique<Ranks>(cluster, movesData)) {}

Job::~Job() = default;

Outcome Job::run(const std::function<void(allfold::Communicator&)>& work) {
  return ranks_->run(work);
}

allfold::Communicator& Job::firstRank() {
  return ranks_->firstRank();
}

}  // namespace bench::sim
