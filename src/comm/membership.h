// Creating a communicator: connect, compare settings, share memory.
#pragma once

#include <allfold/communicator.h>

#include <memory>

#include "shm/attach.h"

namespace allfold::detail {

/// A rank whose set-up fails must tell the others, who may be waiting for it or have finished.
struct CloseNetwork {
  bool abandons = true;

  void operator()(Transport* network) const {
    if (abandons) {
      network->abandon(network->rank());
    }
    delete network;
  }
};

struct Membership {
  /// Collective. Completes `policy`. Bad or unequal settings throw on every rank.
  Membership(const Connector& connect, const Options& options, WaitPolicy& policy);

  std::unique_ptr<Transport, CloseNetwork> network;
  Settings settings;
  ThreadBudget threads;
  Attachment host;
};

}  // namespace allfold::detail
