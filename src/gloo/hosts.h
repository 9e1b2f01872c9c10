// What the ranks of one set-up have agreed on for talking between hosts over Gloo.
#pragma once

#include <netinet/in.h>

#include <vector>

#include "gloo/pairs.h"

namespace allfold::detail {

/// Where a rank's communicators listen for introductions, each on a port of its own.
struct Contact {
  sockaddr_in6 address{};  // May hold a sockaddr_in. The family is 0 unless the device is TCP.

  /// A random number that an introduction must carry, so that only ranks of the set-up can send
  /// one.
  uint64_t token = 0;
};

struct GlooHosts {
  std::vector<GlooDevice> devices;  // One for each network interface, and as many on all ranks.
  size_t pieceBytes = 0;  // The longest write on a sync pair, or 0 if any rank cannot use those.
  bool isEncrypted = false;
  std::vector<Contact> contacts;  // By rank.
};

}  // namespace allfold::detail
