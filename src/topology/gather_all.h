// The exchange of set-up, which needs nothing but the network.
#pragma once

#include <memory>
#include <vector>

#include "base/transport.h"

namespace allfold::detail {

template <typename T>
std::vector<T> gatherFromAll(Transport& network, const WaitPolicy& policy, const T& own) {
  // Freed only on success: after a failure the transport may still write to it.
  auto* all = new std::vector<T>(static_cast<size_t>(network.size()), own);
  std::vector<Message> sends;
  std::vector<Message> receives;
  const auto of = [&](int rank) { return reinterpret_cast<std::byte*>(all->data() + rank); };
  for (int step = 1; step < network.size(); ++step) {
    const int peer = (network.rank() + step) % network.size();
    sends.push_back({.peer = peer, .data = of(network.rank()), .bytes = sizeof(T), .stable = true});
    receives.push_back({.peer = peer, .data = of(peer), .bytes = sizeof(T), .stable = true});
  }
  try {
    network.post(sends, receives);
    network.wait(policy);
  } catch (...) {
    if (network.abandon(network.culpritOf(currentError()))) {
      delete all;
    }
    throw;
  }
  return std::move(*std::unique_ptr<std::vector<T>>(all));
}

}  // namespace allfold::detail
