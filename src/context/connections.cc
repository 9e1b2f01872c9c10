#include "context/connections.h"

#include <algorithm>
#include <optional>

#include "base/network.h"

namespace allfold::detail {
namespace {

/// The header of an address in the allgather. A rank with no address left to send gives length 0.
struct AddressLabel {
  int32_t receiver;
  uint32_t length;
};

struct AddressCount {
  uint32_t addresses;
  uint32_t longest;
};

// Splits addresses into parts that fit an allgather's block. With many network interfaces, a whole
// address is too long for one.
std::vector<PeerAddress> partsOf(std::span<const PeerAddress> addresses) {
  constexpr size_t kLongest = Network::kMostBlockBytes - sizeof(AddressLabel);
  std::vector<PeerAddress> parts;
  for (const auto& [peer, address] : addresses) {
    for (size_t from = 0; from < address.size(); from += kLongest) {
      parts.push_back({peer, address.substr(from, kLongest)});
    }
  }
  return parts;
}

AddressCount greatestCount(std::span<const PeerAddress> own, const AddressExchange& exchange) {
  AddressCount most{static_cast<uint32_t>(own.size()), 0};
  for (const PeerAddress& each : own) {
    most.longest = std::max(most.longest, static_cast<uint32_t>(each.address.size()));
  }
  std::vector all(static_cast<size_t>(exchange.size), most);
  exchange.allgather(all.data(), sizeof(most));
  for (const auto& [addresses, longest] : all) {
    most = {std::max(most.addresses, addresses), std::max(most.longest, longest)};
  }
  return most;
}

/// Listens for each of `peers` that is not connected yet, and returns the addresses to send them.
std::vector<PeerAddress> listenFor(Transport& transport, std::vector<int> peers, bool watches) {
  std::ranges::sort(peers);
  peers.erase(std::ranges::unique(peers).begin(), peers.end());
  std::vector<PeerAddress> own;
  for (const int peer : peers) {
    if (std::string address = transport.listen(peer, watches); !address.empty()) {
      own.push_back({peer, std::move(address)});
    }
  }
  return own;
}

/// Collective: sends the `own` addresses to their peers, and returns the peers' addresses for this
/// rank. Returns nothing if no rank has an address to send.
std::optional<std::vector<PeerAddress>> swapAddresses(std::span<const PeerAddress> own,
                                                      const AddressExchange& exchange) {
  const std::vector<PeerAddress> parts = partsOf(own);
  const auto [rounds, longest] = greatestCount(parts, exchange);
  if (rounds == 0) {
    return std::nullopt;
  }
  const size_t pitch = sizeof(AddressLabel) + longest;
  std::vector<char> all(static_cast<size_t>(exchange.size) * pitch);
  const auto numberOf = [&](int peer) {
    return exchange.members.empty() ? peer : exchange.members[static_cast<size_t>(peer)];
  };
  const auto blockOf = [&](int rank) { return &all[static_cast<size_t>(rank) * pitch]; };
  std::vector<PeerAddress> theirs;
  for (const PeerAddress& each : own) {
    theirs.push_back({each.peer, {}});
  }
  for (size_t round = 0; round < rounds; ++round) {
    AddressLabel label{};
    if (round < parts.size()) {
      const auto& [peer, address] = parts[round];
      label = {numberOf(peer), static_cast<uint32_t>(address.size())};
      std::ranges::copy(address, blockOf(exchange.rank) + sizeof(label));
    }
    std::memcpy(blockOf(exchange.rank), &label, sizeof(label));
    exchange.allgather(all.data(), pitch);
    for (auto& [peer, address] : theirs) {
      const char* block = blockOf(numberOf(peer));
      std::memcpy(&label, block, sizeof(label));
      if (label.length > 0 && label.receiver == exchange.rank) {
        address.append(block + sizeof(label), std::min(label.length, longest));
      }
    }
  }
  return theirs;
}

}  // namespace

void connectPeers(Transport& transport, std::vector<int> peers, bool watches,
                  const AddressExchange& exchange, const WaitPolicy& policy) {
  if (const auto theirs =
          swapAddresses(listenFor(transport, std::move(peers), watches), exchange)) {
    transport.connect(*theirs, policy);
    greatestCount({}, exchange);  // As a barrier.
    transport.confirmConnections();
  }
}

}  // namespace allfold::detail
