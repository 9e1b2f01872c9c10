// Torch offers no way to poll a send or a receive, and a wait that times out closes every
// connection. So waits have no timeout, and a helper thread interrupts those that take long. The
// caller can then check its own timeout, look for an abort, and check on its other peers.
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

// With several network interfaces, torch picks one by the tag modulo their number. kDataTag and
// kCloseTag are multiples of every number up to 16, so they pick the same interface, and a close
// notice arrives before its connection closes.
constexpr int kMostInterfaces = 16;
constexpr int kMultipleOfAllTo16 = 720'720;
constexpr int kDataTag = 2'978 * kMultipleOfAllTo16;
constexpr int kCloseTag = 2'979 * kMultipleOfAllTo16;
constexpr int kTimeoutTag = kCloseTag + 1;

constexpr std::chrono::milliseconds kForEver = 10 * 365 * 24h;
constexpr std::chrono::milliseconds kTick = 10ms;
constexpr std::chrono::milliseconds kCheckEvery = 50ms;

// A close notice holds the rank at fault, or one of these values.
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

  /// Returns whether the work is complete. If not, it can be waited for again.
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

  // The helper thread aborts a wait that has lasted a whole tick. It sleeps only after a tick
  // without any wait, so that frequent waits need not wake it.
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

  // Tells the peers of a normal close, without waiting for the sends. The gloo backend is released
  // here, while the notices still exist, because its destructor finishes its collectives.
  ~GlooTransport() override {
    if (!abandoned_) {
      blamed_ = kClosedNormally;
      sendCloseNotices();
      gloo_.reset();
    }
  }

  std::string_view name() const override { return "PyTorch's Gloo"; }
  bool isEncrypted() const override { return isEncrypted_; }

  // Gloo accepts a message that is shorter than its receive, so messages whose size only the sender
  // knows need no special handling.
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

  // Checks on all peers at intervals, so that a wait for a slow peer does not hide a dead one.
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
      // This rank's own entry has no receive.
      const bool connected = !notice.arrival || isConnected(notice);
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
    GlooWork departure;  // The send of this rank's own notice to the peer.

    // The peer's message from announceTimeout(), and the receive and send that carry such messages.
    // Any value but kNotArrived means that the peer has timed out.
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

  // Probes a connection without blocking: a wait that was aborted beforehand returns at once, but
  // still reports a lost connection. An abort ends only one wait, so the lock admits one thread at
  // a time.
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

  // Closes the connections by letting receives time out, on tags on which nothing more will arrive.
  // A timeout closes all connections of one interface, so there is a tag for each interface.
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
