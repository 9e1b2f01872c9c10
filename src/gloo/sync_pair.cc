#include "gloo/sync_pair.h"

#include <sys/socket.h>

#include <algorithm>
#include <limits>
#include <typeinfo>

#include "base/bytes.h"
#include "gloo/io_thread.h"
#include "gloo/tcp_members.h"

namespace allfold::detail {
namespace {

/// Returns the longest write that the socket takes without blocking once it is writable, or 0.
size_t enlargeSendBuffer(::gloo::transport::Pair& pair) {
  const auto members = TcpMembers::of(&pair);
  int bytes = 2 * kMiB;
  socklen_t length = sizeof(bytes);
  if (!members) {
    return 0;
  }
  *members->longestSent = std::numeric_limits<size_t>::max();
  setsockopt(members->socket, SOL_SOCKET, SO_SNDBUF, &bytes, length);
  if (getsockopt(members->socket, SOL_SOCKET, SO_SNDBUF, &bytes, &length) != 0) {
    return 0;
  }
  // Linux calls a socket writable when a third of its buffer is free, and its own bookkeeping takes
  // up to half of that.
  return std::min(256 * kKiB, static_cast<size_t>(bytes) / 6);
}

}  // namespace

// Each direction has a slot, because destroying a send buffer unregisters its slot for receiving
// too.
SyncPair::SyncPair(Connection& connection, bool isLower, size_t pieceBytes,
                   std::chrono::milliseconds timeout) {
  ::gloo::transport::Pair& pair = connection.pair();
  pair.setSync(true, false);
  if (connection.socket() == nullptr || enlargeSendBuffer(pair) < pieceBytes) {
    throw Error(ErrorCode::system, "a new socket of Gloo's is not like the one that was tried");
  }
  socket_ = connection.socket()->fd();
  setTimeout(timeout);
  out_ = pair.createSendBuffer(isLower ? kDataSlot : kReturnSlot, nullptr, 0);
  in_ = pair.createRecvBuffer(isLower ? kReturnSlot : kDataSlot, nullptr, 0);
}

// In sync mode, Gloo relies on the socket's own timeouts.
void SyncPair::setTimeout(std::chrono::milliseconds timeout) const {
  const timeval limit{timeout.count() / 1000, timeout.count() % 1000 * 1000};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(socket_, SOL_SOCKET, option, &limit, sizeof(limit));
  }
}

// A buffer of a sync pair is used only inside our own calls, so it can be pointed at each message
// in turn. Making a new one would allocate.
void SyncPair::send(void* message, size_t bytes, size_t offset, size_t pieceBytes) {
  aimBuffer(*out_, message, bytes);
  withoutSigpipe(FailedWrite::throws, [&] { out_->send(offset, pieceBytes, offset); });
  out_->waitSend();
}

void SyncPair::receive(void* message, size_t bytes) {
  aimBuffer(*in_, message, bytes);
  in_->waitRecv();
}

size_t measureSyncPiece(const GlooDevice& device) {
  constexpr std::chrono::seconds kTimeout{10};
  checkDescriptors(5);
  const FrequentTicks ticks(*device);
  Connection first(*device, true, kTimeout);
  Connection second(*device, false, kTimeout);
  // The exact type, since a TLS pair buffers what it reads and poll() cannot see that.
  if (const ::gloo::transport::Pair& pair = first.pair(); typeid(pair) != typeid(TcpPair)) {
    return 0;
  }
  const std::string ofFirst = first.address();
  const std::string ofSecond = second.address();
  auto other = std::async(std::launch::async, [&] {
    becomeBackgroundThread();
    second.connect(ofFirst);
  });
  first.connect(ofSecond);
  other.get();
  return canAimBuffers(first.pair(), kDataSlot) ? enlargeSendBuffer(first.pair()) : 0;
}

}  // namespace allfold::detail
