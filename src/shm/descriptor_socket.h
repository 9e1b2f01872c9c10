// A Unix datagram socket for passing descriptors, which also proves that two ranks really are on
// one host. It is in the abstract namespace, so it leaves no file. No call blocks.
#pragma once

#include <cstdint>

#include "base/descriptor.h"

namespace allfold::detail {

class DescriptorSocket {
 public:
  DescriptorSocket();

  uint64_t address() const { return address_; }

  /// From now on, only the socket at address `sender` can send to this one.
  void listenOnlyTo(uint64_t sender);

  /// Errors are ignored: a receiver that cannot be reached finds nothing, and reports that itself.
  void send(uint64_t receiver, uint64_t token, const Descriptor& file);

  /// Returns the descriptor that was sent with `token`, and drops others. Throws if none has
  /// arrived.
  Descriptor receive(uint64_t token);

 private:
  Descriptor socket_;
  uint64_t address_;
};

}  // namespace allfold::detail
