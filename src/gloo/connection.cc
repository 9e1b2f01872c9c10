#include "gloo/connection.h"

#include <sys/eventfd.h>

#include <vector>

#include "base/descriptor.h"
#include "gloo/tcp_members.h"

namespace allfold::detail {

void checkDescriptors(int count) {
  std::vector<Descriptor> taken(static_cast<size_t>(count));
  for (Descriptor& descriptor : taken) {
    descriptor = Descriptor(eventfd(0, EFD_CLOEXEC));
    if (const int error = errno; descriptor.get() < 0) {
      throw systemError(concat("open the ", count, " descriptors that connecting takes"), error);
    }
  }
}

Connection::Connection(::gloo::transport::Device& device, bool isLower,
                       std::chrono::milliseconds timeout)
    : context_(device.createContext(isLower ? 0 : 1, 2)) {
  context_->setTimeout(timeout);
  pair_ = context_->createPair(isLower ? 1 : 0).get();
}

std::string Connection::address() const {
  const std::vector<char> bytes = pair_->address().bytes();
  return {bytes.begin(), bytes.end()};
}

void Connection::connect(std::string_view other) {
  pair_->connect({other.begin(), other.end()});
  if (const auto members = TcpMembers::of(pair_)) {
    socket_.emplace(members->socket);
  }
}

bool Connection::close() noexcept try {
  pair_->close();
  return true;
} catch (const std::exception&) {
  return false;
}

}  // namespace allfold::detail
