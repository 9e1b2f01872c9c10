// A transport over Gloo's bound buffers, driven by its I/O thread. The buffers are made once, since
// ibverbs registers their memory, so messages are copied through them in pieces. A bound write
// lands whether or not the receiver is ready, so each piece is acknowledged before its place is
// reused.
//
// Gloo's waits block on one buffer. They cannot deadlock, because every rank takes a batch in the
// same sweeps: it sends piece i + kWindow to each peer only after receiving piece i from each.
#include <algorithm>
#include <condition_variable>
#include <thread>
#include <vector>

#include "base/scratch.h"
#include "base/signals.h"
#include "gloo/pair_transport.h"
#include "progress/peer_monitor.h"

namespace allfold::detail {
namespace {

class StagedTransport final : public PairTransport {
 public:
  explicit StagedTransport(GlooTeam team)
      : PairTransport(std::move(team)),
        pieceBytes_(std::clamp(kStagingBytes / (2 * kWindow * static_cast<size_t>(size())),
                               kCacheLineBytes, 256 * kKiB)),
        endpoints_(static_cast<size_t>(size())) {
    watchdog_ = std::jthread([this](const std::stop_token& stop) { keepWatch(stop); });
  }

  // Close the pairs before endpoints_ is freed, since a peer's next message may be arriving there.
  ~StagedTransport() override {
    watchdog_ = {};
    close();
  }

  std::string_view name() const override { return "Gloo bound buffers"; }

  void post(std::span<const Message> sends, std::span<const Message> receives) override {
    queue().push(sends, receives);
    if (queue().batches() == 1) {
      fillWindows();
    }
  }

  bool test() override {
    while (!queue().retire()) {
      sweep(Direction::receive);
      sweep(Direction::send);
    }
    if (queue().batches() > 0) {
      fillWindows();
    } else {
      settle();
    }
    return true;
  }

  void watchWith(PeerMonitor& monitor) override { monitor_.store(&monitor); }

  void setTimeout(std::chrono::milliseconds timeout) override {
    PairTransport::setTimeout(timeout);
    timeout_.store(timeout, kRelaxed);
  }

 protected:
  void open(int peer, Connection& connection) override {
    ::gloo::transport::Pair& pair = connection.pair();
    const size_t window = kWindow * pieceBytes_;
    Endpoint& endpoint = endpoints_[static_cast<size_t>(peer)];
    endpoint.outbox = endpoint.memory.reserve(2 * window);
    endpoint.inbox = endpoint.outbox + window;
    endpoint.in = pair.createRecvBuffer(kDataSlot, endpoint.inbox, window);
    endpoint.out = pair.createSendBuffer(kDataSlot, endpoint.outbox, window);
    endpoint.ackIn = pair.createRecvBuffer(kReturnSlot, endpoint.acks.data(), 1);
    endpoint.ackOut = pair.createSendBuffer(kReturnSlot, &endpoint.acks[1], 1);
  }

 private:
  static constexpr size_t kWindow = 4;  // An ibverbs pair has room for 8 pending writes.
  static constexpr size_t kStagingBytes = 8 * kMiB;

  static constexpr auto kRelaxed = std::memory_order_relaxed;  // The watchdog reads only hints.

  struct Endpoint {
    Scratch memory;
    std::byte* outbox = nullptr;
    std::byte* inbox = nullptr;
    std::array<std::byte, 2> acks{};
    GlooBuffer in;
    GlooBuffer out;
    GlooBuffer ackIn;
    GlooBuffer ackOut;
    size_t sent = 0;  // These four counters count pieces.
    size_t acknowledged = 0;
    size_t received = 0;
    size_t acksFlushed = 0;
  };

  // The watchdog thread: ends a wait after a timeout or a rank's failure. The calling thread cannot
  // check for those itself, since it blocks in Gloo on one peer.
  void keepWatch(const std::stop_token& stop) {
    becomeBackgroundThread();
    std::mutex mutex;
    std::unique_lock lock(mutex);
    uint64_t seen = 0;
    auto seenSince = std::chrono::steady_clock::now();
    while (!stopped_.wait_for(lock, stop, PeerMonitor::kInterval,
                              [&] { return stop.stop_requested(); })) {
      // Gloo's own timeout is fixed when a pair is made, so the watchdog enforces a shorter one.
      const auto now = std::chrono::steady_clock::now();
      const uint64_t edges = edges_.load(kRelaxed);
      seenSince = std::exchange(seen, edges) == edges ? seenSince : now;
      const std::chrono::milliseconds timeout = timeout_.load(kRelaxed);
      PeerMonitor* monitor = monitor_.load();
      if (edges % 2 == 0 || now == seenSince || monitor == nullptr) {
        continue;
      }
      if (timeout.count() > 0 && now - seenSince > timeout) {
        timedOut_.store(true);
        shutDown();
      } else if (const int culprit = monitor->checkFromOutside(*this); culprit != Error::kNoRank) {
        culprit_.store(culprit);
        shutDown();
      }
    }
  }

  /// Runs a step that may block on `peer`, and lets the watchdog interrupt it.
  template <typename Step>
  void await(int peer, Step step) {
    edges_.fetch_add(1, kRelaxed);
    try {
      talk(peer, step);
    } catch (const Error&) {
      edges_.fetch_add(1, kRelaxed);
      if (timedOut_.load()) {
        throw timeoutOf(timeout_.load(kRelaxed), peer);
      }
      if (const int culprit = culprit_.load(); culprit != Error::kNoRank) {
        throw failureOf(culprit);
      }
      throw;
    }
    edges_.fetch_add(1, kRelaxed);
  }

  void fillWindows() {
    for (size_t piece = 0; piece < kWindow; ++piece) {
      sweep(Direction::send);
    }
  }

  void sweep(Direction direction) {
    queue().forEachHead(direction, 1, false, [&](PendingMessage& message) {
      Endpoint& endpoint = endpoints_[static_cast<size_t>(message.peer)];
      await(message.peer, [&] {
        if (direction == Direction::send) {
          sendPiece(endpoint, message);
        } else {
          receivePiece(endpoint, message);
        }
      });
    });
  }

  void sendPiece(Endpoint& endpoint, PendingMessage& message) const {
    if (endpoint.sent - endpoint.acknowledged == kWindow) {
      awaitAck(endpoint);
    }
    const size_t place = endpoint.sent++ % kWindow * pieceBytes_;
    const size_t bytes = std::min(message.left(), pieceBytes_);
    std::memcpy(endpoint.outbox + place, message.next(), bytes);
    withoutSigpipe(FailedWrite::mayPass, [&] { endpoint.out->send(place, bytes, place); });
    message.done += bytes;
  }

  void receivePiece(Endpoint& endpoint, PendingMessage& message) const {
    endpoint.in->waitRecv();
    const std::byte* piece = endpoint.inbox + endpoint.received % kWindow * pieceBytes_;
    if (message.selfSized) {
      std::memcpy(message.data, piece, sizeof(uint64_t));
      message.readLength();
    }
    const size_t bytes = std::min(message.left(), pieceBytes_);
    std::memcpy(message.next(), piece, bytes);
    message.done += bytes;
    flushAcks(endpoint);
    withoutSigpipe(FailedWrite::mayPass, [&] { endpoint.ackOut->send(); });
    ++endpoint.received;
  }

  static void awaitAck(Endpoint& endpoint) {
    endpoint.ackIn->waitRecv();
    endpoint.out->waitSend();
    ++endpoint.acknowledged;
  }

  static void flushAcks(Endpoint& endpoint) {
    for (; endpoint.acksFlushed != endpoint.received; ++endpoint.acksFlushed) {
      endpoint.ackOut->waitSend();
    }
  }

  // Waits until the peers have acknowledged all that this rank sent. Once a pair closes, Gloo fails
  // even those waits whose data has arrived, so a rank must not exit any sooner. This wait can fail
  // in the same way when a peer acknowledges and exits. That error is ignored, since the call has
  // all its data. If the peer did fail, the next call finds out.
  void settle() {
    for (int peer = 0; peer < size(); ++peer) {
      Endpoint& endpoint = endpoints_[static_cast<size_t>(peer)];
      try {
        await(peer, [&] {
          flushAcks(endpoint);
          while (endpoint.acknowledged != endpoint.sent) {
            awaitAck(endpoint);
          }
        });
      } catch (const Error& error) {
        if (error.code() != ErrorCode::remote) {
          throw;
        }
        endpoint.acknowledged = endpoint.sent;
        endpoint.acksFlushed = endpoint.received;
      }
    }
  }

  size_t pieceBytes_;
  std::vector<Endpoint> endpoints_;
  std::atomic<std::chrono::milliseconds> timeout_{};
  std::atomic<uint64_t> edges_{0};  // Counts starts and ends of waits, so it is odd during a wait.
  // Why the watchdog has ended a wait. Sequentially consistent, so that the wait sees them.
  std::atomic<bool> timedOut_{false};
  std::atomic<int> culprit_{Error::kNoRank};
  std::atomic<PeerMonitor*> monitor_{nullptr};  // Sequentially consistent: it is set once.
  std::condition_variable_any stopped_;
  std::jthread watchdog_;
};

}  // namespace

std::unique_ptr<Transport> makeStagedTransport(GlooTeam team) {
  return std::make_unique<StagedTransport>(std::move(team));
}

}  // namespace allfold::detail
