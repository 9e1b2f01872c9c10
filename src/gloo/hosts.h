// What the ranks of one set-up have agreed on for talking between hosts over Gloo.
#pragma once

#include <netinet/in.h>

#include <vector>

#include "gloo/pairs.h"

namespace allfold::detail {

/// Where a rank's communicators listen for introductions, each on a port of its own.
struct Contact {
  sockaddr_in6 address{};  // It may hold a sockaddr_in. Its family is 0 unless the device is TCP.
  uint64_t token = 0;  // An introduction must have it, so only ranks of the set-up can make one.
};

struct GlooHosts {
  std::vector<GlooDevice> devices;  // One for each network interface, and as many on all ranks.
  size_t pieceBytes = 0;            // Of sync pairs, or 0 if any rank cannot use them.
  bool isEncrypted = false;
  std::vector<Contact> contacts;  // By rank.
};

}  // namespace allfold::detail
