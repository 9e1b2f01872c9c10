// Creating a communicator: the ranks compare their settings and find who shares their host.
#pragma once

#include <allfold/communicator.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/settings.h"
#include "base/transport.h"
#include "shm/presence.h"

namespace allfold::detail {

/// Hands segments from the first rank of a host to the others.
class Courier {
 public:
  Courier(Mailbox mailbox, bool leads, std::vector<uint64_t> followers, uint64_t token)
      : mailbox_(std::move(mailbox)),
        leads_(leads),
        followers_(std::move(followers)),
        token_(token) {}

  /// On the first rank, creates a segment and sends it to those followers that can be reached.
  /// Every rank calls it, and they synchronise before take().
  void offer(size_t bytes);

  /// Throws if the segment did not reach this rank.
  Descriptor take();

 private:
  Mailbox mailbox_;
  bool leads_;
  std::vector<uint64_t> followers_;
  uint64_t token_;
  Descriptor offered_;
};

/// A rank whose set-up fails must tell the others, who may be waiting for it or have finished.
struct CloseNetwork {
  bool abandons = true;

  void operator()(Transport* network) const {
    if (abandons) {
      network->abandon();
    }
    delete network;
  }
};

struct Membership {
  std::unique_ptr<Transport, CloseNetwork> network;
  Settings settings;
  std::vector<int> hostLabels;  // By rank: the first rank that it shares memory with.

  /// Set if this rank shares memory with others.
  std::optional<Courier> courier;
  std::optional<AttendedSegment> segment;
  std::vector<size_t> parts;  // By member of this host: its place in the segment.
};

/// Collective. Connects, and completes `policy`. Bad or unequal settings throw on every
/// rank; a rank that cannot share memory becomes a host of its own.
Membership rendezvous(const Connector& connect, const Options& options, WaitPolicy& policy);

}  // namespace allfold::detail
