// Connects ranks over a transport that has no connection until one is asked for.
//
// Each pair needs the other's address first, and they may have no way to reach each other yet. So
// the addresses travel in allgathers among all ranks, one address from each at a time.
#pragma once

#include <functional>
#include <vector>

#include "base/transport.h"

namespace allfold::detail {

/// A way for all ranks to hear from each other, which the transport's own may be only some of.
struct AddressExchange {
  int rank;
  int size;

  /// As Network::allgather().
  std::function<void(void* all, size_t bytes)> allgather;

  /// By rank of the transport, its number here. Empty if they are the same.
  std::span<const int> members{};
};

/// Collective. Each of `peers`, which may repeat, must name this rank too. It returns when all
/// ranks have connected.
void connectPeers(Transport& transport, std::vector<int> peers, bool watches,
                  const AddressExchange& exchange, const WaitPolicy& policy);

}  // namespace allfold::detail
