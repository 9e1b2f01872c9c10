#include "gloo/network.h"

#include <gloo/transport/tcp/address.h>

#include <cstring>
#include <typeinfo>

#include "base/no_connections.h"
#include "base/system_call.h"
#include "gloo/pair_transport.h"
#include "gloo/tcp_members.h"

namespace allfold::detail {
namespace {

// Gloo's device does not expose its address, so this reads it from one of the device's pairs.
Contact contactOf(const ::gloo::transport::Pair& pair) {
  Contact contact{.token = randomNumber()};
  if (const auto* address = dynamic_cast<const ::gloo::transport::tcp::Address*>(&pair.address())) {
    std::memcpy(&contact.address, &address->getSockaddr(), sizeof(contact.address));
  }
  return contact;
}

// Gloo's TLS pair is the only one that derives from its TCP pair.
bool usesTls(const ::gloo::transport::Pair& pair) {
  return dynamic_cast<const TcpPair*>(&pair) != nullptr && typeid(pair) != typeid(TcpPair);
}

}  // namespace

void GlooNetwork::useDevices(std::vector<GlooDevice> devices, size_t pieceBytes,
                             const WaitPolicy& policy) {
  struct Offer {
    Contact contact;
    uint32_t devices;
    uint32_t pieceBytes;
    uint64_t isEncrypted;
  };
  const Offer own = [&] {
    checkDescriptors(1);
    const Connection sample(*devices.front(), true, {});
    return Offer{contactOf(sample.pair()), static_cast<uint32_t>(devices.size()),
                 static_cast<uint32_t>(pieceBytes), usesTls(sample.pair()) ? 1U : 0U};
  }();
  GlooHosts hosts{std::move(devices), pieceBytes, false, {}};
  for (const Offer& offer : gatherFromAll(*this, policy, own)) {
    hosts.pieceBytes = std::min<size_t>(hosts.pieceBytes, offer.pieceBytes);
    hosts.devices.resize(
        hosts.pieceBytes > 0 ? std::min<size_t>(hosts.devices.size(), offer.devices) : 1);
    hosts.isEncrypted = hosts.isEncrypted || offer.isEncrypted != 0;
    hosts.contacts.push_back(offer.contact);
  }
  hosts_ = std::make_shared<GlooHosts>(std::move(hosts));
}

uint32_t GlooNetwork::openChannel() {
  const Contact* own = hosts_ ? &hosts_->contacts[static_cast<size_t>(rank())] : nullptr;
  if (own == nullptr || own->address.sin6_family == 0) {
    return 0;
  }
  std::unique_ptr<OwnSocket> listener = listenForIntroductions(*own);
  const uint32_t port = portOf(*listener);
  const std::scoped_lock lock(mutex_);
  listeners_[port] = std::move(listener);
  return port;
}

std::unique_ptr<OwnSocket> GlooNetwork::takeListener(uint32_t channel) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto entry = listeners_.extract(channel);
  return entry ? std::move(entry.mapped()) : nullptr;
}

std::unique_ptr<Transport> GlooNetwork::makeTransport(std::span<const Card> members, int rank,
                                                      bool spansHosts) {
  std::unique_ptr<OwnSocket> listener = takeListener(members[static_cast<size_t>(rank)].channel);
  if (!spansHosts) {
    return std::make_unique<NoConnections>(rank, static_cast<int>(members.size()));
  }
  GlooTeam team{hosts_, {members.begin(), members.end()}, rank, std::move(listener)};
  return hosts_->pieceBytes > 0 ? makeSyncTransport(std::move(team))
                                : makeStagedTransport(std::move(team));
}

}  // namespace allfold::detail
