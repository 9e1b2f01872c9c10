// Torch offers no way to poll a send or a receive, and a wait that times out closes every
// connection. So waits have no timeout, and another thread ends those that last: that gives the
// caller a chance to check its own timeout, for an abort, and on its other peers.
#include "gloo_transport.h"

#include <allfold/error.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/ScopeExit.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "base/text.h"

namespace allfold::pytorch {
namespace {

using namespace std::chrono_literals;
using detail::concat;
using detail::Message;
using GlooWork = c10::intrusive_ptr<c10d::Work>;

// With several network interfaces, the remainder of a tag picks one. These pick the same, so a
// notice arrives before its connection closes.
constexpr int kMostInterfaces = 16;
constexpr int kMultipleOfAllTo16 = 720'720;
constexpr int kDataTag = 2'978 * kMultipleOfAllTo16;
constexpr int kCloseTag = 2'979 * kMultipleOfAllTo16;
constexpr int kTimeoutTag = kCloseTag + 1;

constexpr std::chrono::milliseconds kForEver = 10 * 365 * 24h;
constexpr std::chrono::milliseconds kTick = 10ms;
constexpr std::chrono::milliseconds kCheckEvery = 50ms;

// What a notice holds when it is not the rank at fault.
constexpr int32_t kNotArrived = -1;
constexpr int32_t kClosedNormally = -2;

using Clock = std::chrono::steady_clock;

/// Waits for Gloo, for one or two ticks at most.
class BriefWaiter {
 public:
  BriefWaiter() : thread_([this] { tick(); }) {}
  BriefWaiter(const BriefWaiter&) = delete;
  BriefWaiter& operator=(const BriefWaiter&) = delete;

  ~BriefWaiter() {
    change([&] { closed_ = true; });
    thread_.join();
  }

  /// Whether the work is complete. If not, it can be waited for again.
  bool wait(c10d::Work& work) {
    change([&] {
      awaited_ = &work;
      ++waits_;
    });
    const auto forget = c10::make_scope_exit([&] { change([&] { awaited_ = nullptr; }); });
    return work.wait(kForEver);
  }

 private:
  template <typename Change>
  void change(Change apply) {
    const std::scoped_lock lock(mutex_);
    apply();
    if (asleep_ || closed_) {
      changed_.notify_one();
    }
  }

  // It keeps ticking while waits keep coming, so that they need not wake it.
  void tick() {
    pthread_setname_np(pthread_self(), "allfold-ticks");
    std::unique_lock lock(mutex_);
    for (uint64_t seen = waits_; !changed_.wait_for(lock, kTick, [&] { return closed_; });
         seen = waits_) {
      if (waits_ == seen && awaited_ != nullptr) {
        awaited_->abort();
      } else if (waits_ == seen) {
        asleep_ = true;
        changed_.wait(lock, [&] { return closed_ || waits_ != seen; });
        asleep_ = false;
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  c10d::Work* awaited_ = nullptr;
  uint64_t waits_ = 0;
  bool asleep_ = false;
  bool closed_ = false;
  std::thread thread_;
};

std::vector<at::Tensor> asTensors(void* data, size_t bytes) {
  return {at::from_blob(data, {static_cast<int64_t>(bytes)}, at::kByte)};
}

class GlooTransport final : public detail::Transport {
 public:
  explicit GlooTransport(c10::intrusive_ptr<c10d::Backend> gloo)
      : Transport(gloo->getRank(), gloo->getSize()),
        gloo_(std::move(gloo)),
        notices_(static_cast<size_t>(size())),
        blamed_(rank()) {
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != rank()) {
        CloseNotice& notice = notices_[static_cast<size_t>(peer)];
        auto tensors = asTensors(&notice.blamed, sizeof(notice.blamed));
        talkTo(peer, [&] { notice.arrival = gloo_->recv(tensors, peer, kCloseTag); });
      }
    }
  }

  // Nothing waits for these notices. They outlive the group, whose end finishes its collectives.
  ~GlooTransport() override {
    if (!abandoned_) {
      blamed_ = kClosedNormally;
      sendCloseNotices();
      gloo_.reset();
    }
  }

  std::string_view name() const override { return "PyTorch's Gloo"; }
  bool isEncrypted() const override { return isEncrypted_; }

  // Gloo takes a message that is shorter than its receive, so a self-sized one is like any other.
  void post(std::span<const Message> sends, std::span<const Message> receives) override {
    Batch& batch = batches_.emplace_back();
    // Sends first: that leaves more of the writing to Gloo's thread, which is measurably faster.
    for (const Message& message : sends) {
      auto tensors = asTensors(message.data, message.bytes);
      talkTo(message.peer, [&] {
        batch.push_back({message.peer, gloo_->send(tensors, message.peer, kDataTag)});
      });
    }
    for (const Message& message : receives) {
      auto tensors = asTensors(message.data, message.bytes);
      talkTo(message.peer, [&] {
        batch.push_back({message.peer, gloo_->recv(tensors, message.peer, kDataTag)});
      });
    }
  }

  bool test() override {
    Batch& batch = batches_.front();
    for (; !batch.empty(); batch.pop_front()) {
      if (!finishes(batch.front())) {
        progress();
        return false;
      }
    }
    batches_.pop_front();
    return true;
  }

  int awaited() override { return batches_.front().front().peer; }

  void nap(detail::Nanoseconds /*limit*/) override {}  // test() sleeps.

  // A slow peer must not hide a dead one.
  void progress() override {
    const Clock::time_point now = Clock::now();
    if (now < nextCheck_) {
      return;
    }
    nextCheck_ = now + kCheckEvery;
    for (int peer = 0; peer < size(); ++peer) {
      CloseNotice& notice = notices_[static_cast<size_t>(peer)];
      if (peer == rank() || notice.word() == kClosedNormally) {
        continue;
      }
      if (!isConnected(notice) && firstLost_ == Error::kNoRank) {
        firstLost_ = peer;
      }
      if (notice.word() >= 0) {
        throw lossOf(peer, "its process has ended");
      }
    }
  }

  int firstLost() override { return firstLost_; }

  int knownLoss() noexcept override {
    const auto found = std::ranges::find_if(notices_, [&](CloseNotice& notice) {
      const bool connected = !notice.arrival || isConnected(notice);  // This rank has none.
      return notice.word() >= 0 || (!connected && notice.word() != kClosedNormally);
    });
    return found != notices_.end() ? static_cast<int>(found - notices_.begin()) : Error::kNoRank;
  }

  // Gloo delivers a message only once its receive is posted, so only ranks that have both timed out
  // hear from each other.
  void announceTimeout() noexcept override {
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != rank()) {
        CloseNotice& notice = notices_[static_cast<size_t>(peer)];
        succeeds([&] {
          auto tensors = asTensors(&notice.timedOut, sizeof(notice.timedOut));
          notice.timeoutWorks = {gloo_->recv(tensors, peer, kTimeoutTag),
                                 gloo_->send(ownNotice_, peer, kTimeoutTag)};
        });
      }
    }
  }

  bool watches(int /*peer*/) noexcept override { return true; }

  bool hasAnnouncedTimeout(int peer) noexcept override {
    return CloseNotice::read(notices_[static_cast<size_t>(peer)].timedOut) != kNotArrived;
  }

  bool abandon(int culprit) noexcept override {
    if (!std::exchange(abandoned_, true)) {
      blamed_ = culprit;
      sendCloseNotices();
      for (const CloseNotice& notice : notices_) {
        if (notice.departure) {
          succeeds([&] { notice.departure->wait(5 * kTick); });
        }
      }
      closeConnections();
      batches_.clear();  // Gloo lets go of a buffer when its work is destroyed.
    }
    return true;
  }

 private:
  struct Transfer {
    int peer;
    GlooWork work;
  };
  using Batch = std::deque<Transfer>;

  /// What a peer sends before it closes its connections, so that all blame the same rank.
  struct CloseNotice {
    int32_t blamed = kNotArrived;
    GlooWork arrival;
    GlooWork departure;  // Of this rank's own, to the peer.

    // The same for announceTimeout(), whose message may have any value but kNotArrived.
    int32_t timedOut = kNotArrived;
    std::array<GlooWork, 2> timeoutWorks;

    // Relaxed: Gloo's thread writes it, and it guards no data.
    static int32_t read(int32_t& word) {
      return std::atomic_ref(word).load(std::memory_order_relaxed);
    }
    int32_t word() { return read(blamed); }
  };

  template <typename Action>
  static bool succeeds(Action action) noexcept {
    try {
      action();
      return true;
    } catch (...) {
      return false;
    }
  }

  // A wait that is aborted beforehand returns at once, but still reports a lost connection. An
  // abort ends only one wait, so threads take turns.
  bool isConnected(CloseNotice& notice) {
    const std::scoped_lock lock(checking_);
    notice.arrival->abort();
    return succeeds([&] { notice.arrival->wait(kForEver); });
  }

  template <typename Action>
  void talkTo(int peer, Action action) {
    try {
      action();
    } catch (const std::bad_alloc&) {
      throw;  // No fault of the peer's.
    } catch (const std::exception& error) {
      throw lossOf(peer, error.what());
    }
  }

  Error lossOf(int peer, std::string_view reason) {
    const int32_t word = notices_[static_cast<size_t>(peer)].word();
    if (word == kClosedNormally || word == peer) {
      const char* what = word == peer ? " has failed" : " has left the group";
      return {ErrorCode::remote, concat("rank ", peer, what), peer};
    }
    if (word >= 0 && word < size()) {
      return {ErrorCode::remote, concat("rank ", peer, " has given up on rank ", word), word};
    }
    return detail::lostConnection(peer, reason);
  }

  bool finishes(const Transfer& transfer) {
    bool finished = false;
    talkTo(transfer.peer, [&] { finished = waiter_.wait(*transfer.work); });
    return finished;
  }

  void sendCloseNotices() noexcept {
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != rank()) {
        CloseNotice& notice = notices_[static_cast<size_t>(peer)];
        succeeds([&] { notice.departure = gloo_->send(ownNotice_, peer, kCloseTag); });
      }
    }
  }

  // A wait that times out closes all those of one interface, and nothing more comes on these tags.
  void closeConnections() noexcept {
    for (int tag = kCloseTag; tag < kCloseTag + kMostInterfaces; ++tag) {
      for (int peer = 0; peer < size(); ++peer) {
        if (peer != rank()) {
          succeeds([&] { gloo_->recv(neverReceived_, peer, tag)->wait(1ms); });
        }
      }
    }
  }

  c10::intrusive_ptr<c10d::Backend> gloo_;
  std::vector<CloseNotice> notices_;  // By peer.
  int32_t blamed_;
  // Made beforehand, since this rank may be failing for lack of memory.
  std::vector<at::Tensor> ownNotice_ = asTensors(&blamed_, sizeof(blamed_));
  std::vector<at::Tensor> neverReceived_{at::empty({sizeof(blamed_)}, at::kByte)};
  std::mutex checking_;
  Clock::time_point nextCheck_;
  int firstLost_ = Error::kNoRank;
  bool abandoned_ = false;
  bool isEncrypted_ = detail::variable("GLOO_DEVICE_TRANSPORT") == "TCP_TLS";
  std::deque<Batch> batches_;
  BriefWaiter waiter_;
};

}  // namespace

bool isReservedTag(int tag) {
  return tag == kDataTag || (tag >= kCloseTag && tag < kCloseTag + kMostInterfaces);
}

std::unique_ptr<detail::Transport> makeGlooTransport(c10::intrusive_ptr<c10d::Backend> gloo) {
  return std::make_unique<GlooTransport>(std::move(gloo));
}

}  // namespace allfold::pytorch
