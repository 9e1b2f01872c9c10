#include "shm/descriptor_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>
#include <string>

#include "base/system_call.h"

namespace allfold::detail {
namespace {

struct SocketAddress {
  sockaddr_un raw{AF_UNIX, {}};
  socklen_t length;

  explicit SocketAddress(uint64_t address) {
    const std::string text = '\0' + ("allfold-" + std::to_string(address));
    text.copy(raw.sun_path, sizeof(raw.sun_path));
    length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + text.size());
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&raw); }
};

/// A token, with room for one descriptor.
struct Datagram {
  uint64_t token = 0;
  iovec content{&token, sizeof(token)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};

  Datagram() {
    header.msg_iov = &content;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }
  Datagram(const Datagram&) = delete;
  Datagram& operator=(const Datagram&) = delete;
};

}  // namespace

DescriptorSocket::DescriptorSocket()
    : socket_(
          systemCall("open a Unix socket",
                     [] { return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); })),
      address_(randomNumber()) {
  const int bytes = 1 << 20;  // Room for a datagram to each rank of a large host.
  setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &bytes, sizeof(bytes));
  const SocketAddress own(address_);
  systemCall("bind a Unix socket", [&] { return bind(socket_.get(), own.get(), own.length); });
}

void DescriptorSocket::listenOnlyTo(uint64_t sender) {
  const SocketAddress from(sender);
  systemCall("reach the host's first rank",
             [&] { return connect(socket_.get(), from.get(), from.length); });
}

void DescriptorSocket::send(uint64_t receiver, uint64_t token, const Descriptor& file) {
  SocketAddress to(receiver);
  Datagram datagram;
  datagram.token = token;
  datagram.header.msg_name = &to.raw;
  datagram.header.msg_namelen = to.length;
  cmsghdr* rights = CMSG_FIRSTHDR(&datagram.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  const int fd = file.get();
  std::memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
  sendmsg(socket_.get(), &datagram.header, MSG_NOSIGNAL);
}

Descriptor DescriptorSocket::receive(uint64_t token) {
  while (true) {
    Datagram datagram;
    systemCall("receive shared memory",
               [&] { return recvmsg(socket_.get(), &datagram.header, MSG_CMSG_CLOEXEC); });
    const cmsghdr* rights = CMSG_FIRSTHDR(&datagram.header);
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
        rights->cmsg_len == CMSG_LEN(sizeof(int))) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
      Descriptor file(fd);
      if (datagram.token == token) {
        return file;
      }
    }
  }
}

}  // namespace allfold::detail
