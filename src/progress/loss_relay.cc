#include "progress/loss_relay.h"

#include <condition_variable>
#include <set>
#include <thread>

#include "base/process_wide.h"
#include "base/signals.h"
#include "shm/host_group.h"

namespace allfold::detail {

class LossRelay::Thread {
 public:
  void add(LossRelay* relay) {
    const std::scoped_lock lock(mutex_);
    relays_.insert(relay);
  }

  void remove(LossRelay* relay) {
    const std::scoped_lock lock(mutex_);
    relays_.erase(relay);
  }

 private:
  void run(const std::stop_token& stop) {
    constexpr std::chrono::milliseconds kPeriod{100};
    becomeBackgroundThread();
    std::unique_lock lock(mutex_);
    while (!stopped_.wait_for(lock, stop, kPeriod, [&] { return stop.stop_requested(); })) {
      std::ranges::for_each(relays_, &LossRelay::passOn);
    }
  }

  std::mutex mutex_;
  std::set<LossRelay*> relays_;
  std::condition_variable_any stopped_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

LossRelay::LossRelay(Transport& network, const HostGroup* host)
    : network_(network), host_(host), thread_(processWide<Thread>()) {
  thread_->add(this);
}

LossRelay::~LossRelay() {
  thread_->remove(this);
}

void LossRelay::passOn() noexcept {
  // Check only a few ranks each time. Each costs a system call, and a host may have hundreds of
  // ranks in each of many communicators.
  constexpr int kMembersInOneLook = 8;
  int lost = Error::kNoRank;
  if (host_ != nullptr) {
    lost = host_->knownLoss(nextMember_, kMembersInOneLook);
    nextMember_ = (nextMember_ + kMembersInOneLook) % host_->size();
  }
  lost = lost != Error::kNoRank ? lost : network_.knownLoss();
  if (lost != Error::kNoRank) {
    network_.passOnLoss(lost);
    if (host_ != nullptr) {
      host_->noteLoss(lost);
    }
  }
}

}  // namespace allfold::detail
