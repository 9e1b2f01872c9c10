#include "gloo/callers_context.h"

#include <limits>
#include <map>

#include "base/bruck.h"
#include "base/network.h"
#include "base/scratch.h"
#include "gloo/pairs.h"
#include "gloo/tcp_members.h"

namespace allfold::detail {

/// An allgather over bound buffers, which every Gloo transport has. The buffers are made once,
/// because Gloo's I/O thread spins on a message that has no buffer yet. Allgathers alternate
/// between the two halves of the memory, which is safe since no rank can be more than one allgather
/// ahead.
struct CallersContext::Exchange {
  struct Partner {
    GlooBuffer in;
    GlooBuffer out;
  };

  explicit Exchange(std::shared_ptr<::gloo::Context> callers)
      : context(std::move(callers)),
        halfBytes(static_cast<size_t>(context->size) * Network::kMostBlockBytes),
        slot(context->nextSlot()) {
    memory.reserve(2 * halfBytes);
  }

  /// This may block in Gloo, so like run() it runs on the thread of runWatched().
  void makeBuffers() {
    forEachBruckDistance(context->size, [&](int distance, int /*known*/) {
      for (const int away : {distance, context->size - distance}) {
        const int peer = (context->rank + away) % context->size;
        if (Partner& partner = partners[peer]; !partner.in) {
          talkTo(peer, [&] {
            ::gloo::transport::Pair& pair = *context->getPair(peer);
            partner.in = pair.createRecvBuffer(slot, memory.data(), 2 * halfBytes);
            partner.out = pair.createSendBuffer(slot, memory.data(), 2 * halfBytes);
          });
        }
      }
    });
  }

  size_t start() const { return calls % 2 * halfBytes; }
  std::byte* blocks() const { return memory.data() + start(); }

  void run(size_t bytes) {
    if (partners.empty()) {
      makeBuffers();
    }
    const auto exchange = [&](std::span<const Message> sends, std::span<const Message> receives) {
      for (size_t index = 0; index < sends.size(); ++index) {
        // All ranks lay out their blocks alike, so the send lands at the same offset in the peer as
        // the matching receive does here.
        const auto there = static_cast<size_t>(receives[index].data - memory.data());
        const Message& send = sends[index];
        talkTo(send.peer, [&] { partners[send.peer].out->send(start(), send.bytes, there); });
      }
      for (size_t index = 0; index < sends.size(); ++index) {
        const int from = receives[index].peer;
        const int to = sends[index].peer;
        talkTo(from, [&] { partners[from].in->waitRecv(); });
        talkTo(to, [&] { partners[to].out->waitSend(); });
      }
    };
    bruckAllgather(context->rank, context->size, blocks(), bytes, exchange);
  }

  std::shared_ptr<::gloo::Context> context;
  size_t halfBytes;
  int slot;
  size_t calls = 0;
  Scratch memory;
  std::map<int, Partner> partners;
};

// Gloo resizes a socket's send buffer to fit any bound message longer than `longestSent`. A short
// message of the set-up would shrink the buffer for good, and slow the caller's own collectives. So
// `longestSent` is held at its maximum until the set-up ends.
CallersContext::CallersContext(const std::shared_ptr<::gloo::Context>& context)
    : context_(context), watch_(*context), exchange_(std::make_shared<Exchange>(context)) {
  longestSent_.reserve(static_cast<size_t>(context->size));
  for (int peer = 0; peer < context->size; ++peer) {
    if (const auto members = TcpMembers::of(*context, peer)) {
      size_t& longest = *members->longestSent;
      longestSent_.emplace_back(&longest,
                                std::exchange(longest, std::numeric_limits<size_t>::max()));
    }
  }
}

CallersContext::~CallersContext() {
  for (const auto& [place, value] : longestSent_) {
    *place = value;
  }
}

// Only this rank's own block is copied in, to the start of the memory, because a faster peer's
// blocks may have arrived already.
void CallersContext::allgather(void* all, size_t bytes) try {
  const auto rank = static_cast<size_t>(context_->rank);
  std::memcpy(exchange_->blocks(), static_cast<std::byte*>(all) + rank * bytes, bytes);
  runWatched([exchange = exchange_, bytes] { exchange->run(bytes); }, [&] { check(); });
  std::memcpy(all, exchange_->blocks(), static_cast<size_t>(context_->size) * bytes);
  ++exchange_->calls;
} catch (const Error& error) {
  throw watch_.explain(error);
}

void CallersContext::check() {
  if (const int lost = watch_.look(); lost != Error::kNoRank) {
    throw lostConnection(lost);
  }
}

void CallersContext::abandon(int culprit) noexcept {
  if (culprit != context_->rank) {
    watch_.linger();
  }
  closeConnections(*context_);
}

void closeConnections(::gloo::Context& context) noexcept try {
  context.closeConnections();
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the caller has its own error.
}

}  // namespace allfold::detail
