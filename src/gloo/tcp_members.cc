#include "gloo/tcp_members.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <limits>

namespace allfold::detail {
namespace {

// These subclasses are never constructed. They only give access to the protected members.
struct PairSubclass : TcpPair {
  static constexpr auto kSocket = &PairSubclass::fd_;
  static constexpr auto kLongestSent = &PairSubclass::sendBufferSize_;
};

struct BufferSubclass : ::gloo::transport::Buffer {
  static constexpr auto kData = &BufferSubclass::ptr_;
  static constexpr auto kBytes = &BufferSubclass::size_;
};

// Gloo turns Nagle's algorithm off on each of its connections, and only TCP has that option.
bool isLikeGloos(int socket) {
  int noDelay = 0;
  socklen_t length = sizeof(noDelay);
  return getsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &noDelay, &length) == 0 && noDelay != 0;
}

// A plausible value is either a buffer size that Gloo got from the kernel as an int, or the
// maximum, which allfold writes.
bool isLongestSent(size_t value) {
  return value <= std::numeric_limits<int>::max() || value == std::numeric_limits<size_t>::max();
}

}  // namespace

std::optional<TcpMembers> TcpMembers::of(::gloo::transport::Pair* any) {
  auto* pair = dynamic_cast<TcpPair*>(any);
  if (pair == nullptr) {
    return std::nullopt;
  }
  // Gloo's I/O thread may close the socket at any moment, so a failed check reads it again.
  const volatile int& socket = pair->*PairSubclass::kSocket;
  const TcpMembers members{socket, &(pair->*PairSubclass::kLongestSent)};
  const bool plausible =
      (isLikeGloos(members.socket) || socket == -1) && isLongestSent(*members.longestSent);
  return plausible ? std::optional(members) : std::nullopt;
}

bool canAimBuffers(::gloo::transport::Pair& pair, int slot) {
  std::array<std::byte, 3> memory{};
  const auto buffer = pair.createSendBuffer(slot, memory.data(), memory.size());
  return (*buffer).*BufferSubclass::kData == memory.data() &&
         (*buffer).*BufferSubclass::kBytes == memory.size();
}

void aimBuffer(::gloo::transport::Buffer& buffer, void* data, size_t bytes) {
  buffer.*BufferSubclass::kData = data;
  buffer.*BufferSubclass::kBytes = bytes;
}

}  // namespace allfold::detail
