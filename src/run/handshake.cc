#include "run/handshake.h"

#include <algorithm>

#include "base/bruck.h"

namespace allfold::detail {
namespace {

// For the inputs of all ranks together, unless they must pass through a mailbox.
constexpr size_t kCapacity = 256 * kKiB;

}  // namespace

struct Handshake::Header {
  uint64_t length;
  Agreement verdict;
};

Handshake::Handshake(const Topology& topology, Transport& network, HostHandshake* host,
                     PeerMonitor& monitor, const WaitPolicy& policy)
    : topology_(topology),
      network_(network),
      host_(host),
      monitor_(monitor),
      policy_(policy),
      isOnOneHost_(host != nullptr && topology.hostCount() == 1) {
  static_assert(sizeof(Header) == kCacheLineBytes);
  if (isOnOneHost_) {
    return;
  }
  inputs_.resize(static_cast<size_t>(topology.size()));
  const size_t total = topology.size() == 1         ? kBlockBytes
                       : topology.largestHost() > 1 ? Mailbox::kCapacity - sizeof(Header)
                                                    : kCapacity;
  capacity_ = total / inputs_.size();
  if (topology.indexOnHost(network.rank()) == 0) {
    outbox_.reserve(2 * (sizeof(Header) + total));
    inboxes_.reserve(kBruckRadix * sizeof(Header) + total);
  }
  const int own = topology.hostOf(network.rank());
  for (int distance = 0; distance < topology.hostCount(); ++distance) {
    before_.push_back(order_.size());
    std::ranges::copy(topology.members((own + distance) % topology.hostCount()),
                      std::back_inserter(order_));
  }
  before_.push_back(order_.size());
}

std::vector<int> Handshake::peersOf(const Topology& topology, int rank) {
  std::vector<int> peers;
  const int hosts = topology.hostCount();
  forEachBruckDistance(topology.indexOnHost(rank) == 0 ? hosts : 0, [&](int distance, int) {
    for (const int away : {distance, hosts - distance}) {
      peers.push_back(topology.members((topology.hostOf(rank) + away) % hosts).front());
    }
  });
  return peers;
}

void Handshake::leakBuffers() {
  outbox_.leak();
  inboxes_.leak();
}

void Handshake::completeAcrossHosts(const Call& call) {
  acrossHosts(call, call.largestInput(), UINT32_MAX);
  call.finishFrom(inputs_);
}

size_t Handshake::agree(const Call& call, size_t unitLimit) {
  if (isOnOneHost_) {
    host_->agree(call.signature);
    return unitLimit;
  }
  return acrossHosts(call, 0, static_cast<uint32_t>(unitLimit)).unitLimit;
}

void Handshake::allgather(const Call& call, void* all, size_t bytes) {
  const auto block = [&](size_t rank) { return static_cast<std::byte*>(all) + rank * bytes; };
  for (size_t done = 0; done < bytes; done += capacity_) {
    const size_t part = std::min(capacity_, bytes - done);
    const std::byte* own = block(static_cast<size_t>(call.rank)) + done;
    acrossHosts(call.helper(Collective::allgather, own, nullptr, part), part, UINT32_MAX);
    for (size_t rank = 0; rank < inputs_.size(); ++rank) {
      std::memcpy(block(rank) + done, inputs_[rank], part);
    }
  }
}

// Puts the inputs of the host in its first rank's outbox. Only that rank gets the host's verdict.
Agreement Handshake::gatherHost(const Call& call, size_t payload) {
  const bool leads = order_.front() == network_.rank();
  std::byte* own = host_ != nullptr ? host_->reserve(payload) : outbox_.data() + sizeof(Header);
  if (payload > 0) {
    const size_t bytes = call.inputCount() * call.reducer.elementSize;
    call.readAll(own);
    std::memset(own + bytes, 0, payload - bytes);
  }
  if (host_ != nullptr) {
    host_->post(call.signature, 0);
    if (!host_->gatherUp(call.signature) && leads) {
      return host_->compare(call.signature, 0, static_cast<int>(before_[1]));
    }
    for (size_t member = 0; leads && payload > 0 && member < before_[1]; ++member) {
      std::memcpy(outbox_.data() + sizeof(Header) + member * payload,
                  host_->payloadOf(static_cast<int>(member)), payload);
    }
  }
  return Agreement::of(call.signature, network_.rank());
}

Agreement Handshake::acrossHosts(const Call& call, size_t payload, uint32_t unitLimit) {
  monitor_.enterHandshake();
  Header header{0, gatherHost(call, payload)};
  Agreement& verdict = header.verdict;
  const std::byte* outcome = outbox_.data();
  if (order_.front() == network_.rank()) {
    verdict.unitLimit = unitLimit;  // The ranks of a host have the same.
    for (size_t known = 1; std::cmp_less(known, topology_.hostCount()); known *= kBruckRadix) {
      exchange(known, verdict.holds() ? payload : 0, verdict);
    }
    std::memcpy(outbox_.data(), &header, sizeof(header));
  }
  if (host_ != nullptr) {
    const size_t inputs = verdict.holds() ? order_.size() * payload : 0;
    outcome = host_->passDown(outcome, sizeof(header) + inputs);
    std::memcpy(static_cast<void*>(&header), outcome, sizeof(header));
  }
  monitor_.leaveHandshake();
  if (!verdict.holds()) {
    throw CallMismatch(verdict);
  }
  for (size_t place = 0; payload > 0 && place < order_.size(); ++place) {
    inputs_[static_cast<size_t>(order_[place])] = outcome + sizeof(header) + place * payload;
  }
  return verdict;
}

// This rank has the inputs of `known` hosts, from its own on, and multiplies that by the radix.
void Handshake::exchange(size_t known, size_t payload, Agreement& verdict) {
  const size_t hosts = before_.size() - 1;
  const auto leaderAt = [&](size_t distance) { return order_[before_[distance]]; };
  const auto inputsFrom = [&](size_t distance) {
    return before_[std::min(distance + known, hosts)] - before_[distance];
  };
  std::byte* gathered = outbox_.data() + sizeof(Header);
  std::byte* inbox = inboxes_.data();
  sends_.clear();
  receives_.clear();
  for (size_t distance = known; distance < std::min(known * kBruckRadix, hosts);
       distance += known) {
    const size_t sent = std::min(known, hosts - distance);
    const Header header{sizeof(Header) + before_[sent] * payload, verdict};
    std::byte* message = outbox_.data();
    if (sent < known) {  // The last message is shorter, so it needs a header of its own.
      message = gathered + order_.size() * capacity_;
      std::memcpy(message + sizeof(Header), gathered, before_[sent] * payload);
    }
    std::memcpy(message, &header, sizeof(header));
    sends_.push_back({.peer = leaderAt(hosts - distance),
                      .data = message,
                      .bytes = header.length,
                      .stable = true});
    receives_.push_back({.peer = leaderAt(distance),
                         .data = inbox,
                         .bytes = sizeof(Header) + inputsFrom(distance) * capacity_,
                         .selfSized = true,
                         .stable = true});
    inbox += receives_.back().bytes;
  }
  network_.post(sends_, receives_);
  network_.wait(policy_);

  size_t distance = known;
  for (const Message& message : receives_) {
    Header header{};
    std::memcpy(static_cast<void*>(&header), message.data, sizeof(header));
    verdict.merge(header.verdict);
    std::memcpy(gathered + before_[distance] * payload, message.data + sizeof(Header),
                inputsFrom(distance) * payload);
    distance += known;
  }
}

}  // namespace allfold::detail
