// Connects ranks over a transport that has no connection until one is asked for.
//
// Two ranks need each other's address before they can connect, and may have no direct way to
// exchange it. So the addresses travel in allgathers among all ranks, one address from each rank
// per allgather.
#pragma once

#include <functional>
#include <vector>

#include "base/transport.h"

namespace allfold::detail {

/// The allgather that carries the addresses. It may span more ranks than the transport has, as the
/// parent communicator does in a split.
struct AddressExchange {
  int rank;
  int size;

  /// As Network::allgather().
  std::function<void(void* all, size_t bytes)> allgather;

  /// Maps each rank of the transport to its rank in this exchange. Empty if the numbers are the
  /// same.
  std::span<const int> members{};
};

/// Collective: connects this rank to `peers`, and returns when all ranks have connected. A peer may
/// be listed twice, and must list this rank too. For `watches`, see Transport::listen().
void connectPeers(Transport& transport, std::vector<int> peers, bool watches,
                  const AddressExchange& exchange, const WaitPolicy& policy);

}  // namespace allfold::detail
