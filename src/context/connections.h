// Connects ranks over a transport that has no connection until one is asked for.
//
// Each pair needs the other's address first, and they may have no way to reach each other yet. So
// the addresses travel in allgathers among all ranks, one address from each at a time.
#pragma once

#include <functional>
#include <optional>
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

/// Local: this rank's addresses for those of `peers` that it has no connection to. They may repeat.
ALLFOLD_API std::vector<PeerAddress> listenFor(Transport& transport, std::vector<int> peers,
                                               bool watches);

/// Collective: those peers' addresses for this rank. Each of them must be listening for it too.
/// Nothing if no rank is listening for any.
ALLFOLD_API std::optional<std::vector<PeerAddress>> swapAddresses(std::span<const PeerAddress> own,
                                                                  const AddressExchange& exchange);

/// Collective: those two, and then it returns when all ranks have connected.
void connectPeers(Transport& transport, std::vector<int> peers, bool watches,
                  const AddressExchange& exchange, const WaitPolicy& policy);

}  // namespace allfold::detail
