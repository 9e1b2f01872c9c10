#include "context/connections.h"

#include <algorithm>

namespace allfold::detail {
namespace {

/// Comes before an address. A rank that has none left to send gives a length of 0.
struct AddressLabel {
  int32_t receiver;
  uint32_t length;
};

struct AddressCount {
  uint32_t addresses;
  uint32_t longest;
};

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

}  // namespace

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

std::optional<std::vector<PeerAddress>> swapAddresses(std::span<const PeerAddress> own,
                                                      const AddressExchange& exchange) {
  const auto [rounds, longest] = greatestCount(own, exchange);
  if (rounds == 0) {
    return std::nullopt;
  }
  const size_t pitch = sizeof(AddressLabel) + longest;
  std::vector<char> all(static_cast<size_t>(exchange.size) * pitch);
  const auto numberOf = [&](int peer) {
    return exchange.members.empty() ? peer : exchange.members[static_cast<size_t>(peer)];
  };
  const auto blockOf = [&](int rank) { return &all[static_cast<size_t>(rank) * pitch]; };
  std::vector<PeerAddress> theirs(own.begin(), own.end());
  for (size_t round = 0; round < rounds; ++round) {
    AddressLabel label{};
    if (round < own.size()) {
      const auto& [peer, address] = own[round];
      label = {numberOf(peer), static_cast<uint32_t>(address.size())};
      std::ranges::copy(address, blockOf(exchange.rank) + sizeof(label));
    }
    std::memcpy(blockOf(exchange.rank), &label, sizeof(label));
    exchange.allgather(all.data(), pitch);
    for (auto& [peer, address] : theirs) {
      const char* block = blockOf(numberOf(peer));
      std::memcpy(&label, block, sizeof(label));
      if (label.length > 0 && label.receiver == exchange.rank) {
        address.assign(block + sizeof(label), std::min(label.length, longest));
      }
    }
  }
  return theirs;
}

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
