#include "run/handshake.h"

#include <algorithm>

namespace allfold::detail {
namespace {

constexpr size_t kRadix = 8;

// For the inputs of all ranks together.
constexpr size_t kCapacity = 256 * kKiB;

// On one host a rank reads every peer's whole input, up to this in all, to save one wait. A wait
// costs more without a core for each rank.
constexpr size_t kOneHostBytes = 4 * kKiB;
constexpr size_t kOversubscribedOneHostBytes = 96 * kKiB;

// A job that needs only one round skips the hosts' first ranks. A timeout then names the rank that
// is late, and not the one that waits for it. So does one whose network needs all ranks every time.
Topology groupsOf(const Topology& topology, const Transport& network) {
  const bool flat = std::cmp_less_equal(topology.size(), kRadix) || network.isCollective();
  return flat && topology.hostCount() > 1 ? Topology::apart(topology.size()) : topology;
}

}  // namespace

struct Handshake::Header {
  uint64_t length;
  Agreement verdict;
};

Handshake::Handshake(const Topology& topology, Transport& network, HostGroup* host,
                     PeerMonitor& monitor, const WaitPolicy& policy)
    : groups_(groupsOf(topology, network)),
      network_(network),
      monitor_(monitor),
      policy_(policy),
      inputs_(static_cast<size_t>(network.size())) {
  static_assert(sizeof(Header) == kCacheLineBytes);
  const int own = groups_.hostOf(network.rank());
  if (groups_.members(own).size() > 1) {
    cells_.emplace(*host);
  }
  if (cells_ && groups_.hostCount() == 1) {
    capacity_ =
        std::min(32 * kKiB, (policy.oversubscribed ? kOversubscribedOneHostBytes : kOneHostBytes) /
                                (inputs_.size() - 1));
    return;
  }
  const size_t total = groups_.largestHost() > 1 ? Cell::kPayloadBytes - sizeof(Header) : kCapacity;
  capacity_ = total / inputs_.size();
  outbox_.reserve(2 * (sizeof(Header) + total));
  inboxes_.reserve(kRadix * sizeof(Header) + total);
  for (int distance = 0; distance < groups_.hostCount(); ++distance) {
    before_.push_back(order_.size());
    std::ranges::copy(groups_.members((own + distance) % groups_.hostCount()),
                      std::back_inserter(order_));
  }
  before_.push_back(order_.size());
}

void Handshake::leakBuffers() {
  outbox_.leak();
  inboxes_.leak();
}

const Cells& Handshake::agreeOnHost(const Call& call, const void* payload, size_t bytes) {
  Cells& cells = *cells_;  // NOLINT(bugprone-unchecked-optional-access): see the header.
  if (!cells.exchange(call.signature, payload, bytes)) {
    throw CallMismatch(cells.verdict());
  }
  return cells;
}

void Handshake::complete(const Call& call) {
  if (!cells_ || groups_.hostCount() > 1) {
    acrossHosts(call, call.largestInput(), UINT32_MAX);
  } else {
    const void* own = call.in;
    const size_t count = call.inputCount();
    if (!call.plainInput() || call.aliased || !call.packedInput()) {
      own = cells_->nextPayload();
      call.readAll(cells_->nextPayload());
    }
    const Cells& cells = agreeOnHost(call, own, count * call.reducer.elementSize);
    for (int rank = 0; std::cmp_less(rank, inputs_.size()); ++rank) {
      inputs_[static_cast<size_t>(rank)] = rank == call.rank ? own : cells.payloadOf(rank);
    }
  }
  call.finishFrom(inputs_);
}

size_t Handshake::agree(const Call& call, size_t unitLimit) {
  return acrossHosts(call, 0, static_cast<uint32_t>(unitLimit)).unitLimit;
}

Agreement Handshake::acrossHosts(const Call& call, size_t payload, uint32_t unitLimit) {
  monitor_.enterHandshake();
  const bool leads = order_.front() == network_.rank();
  std::byte* gathered = outbox_.data() + sizeof(Header);
  if (payload > 0) {
    const size_t bytes = call.inputCount() * call.reducer.elementSize;
    call.readAll(gathered);
    std::memset(gathered + bytes, 0, payload - bytes);
  }
  Header header{0, Agreement::of(call.signature, network_.rank())};
  Agreement& verdict = header.verdict;
  if (cells_) {
    cells_->exchange(call.signature, gathered, payload);
    verdict = cells_->verdict();
    for (size_t member = 1; leads && member < before_[1]; ++member) {
      std::memcpy(gathered + member * payload, cells_->payloadOf(static_cast<int>(member)),
                  payload);
    }
  }
  verdict.unitLimit = unitLimit;  // The ranks of a host have the same.
  for (size_t known = 1; leads && std::cmp_less(known, groups_.hostCount()); known *= kRadix) {
    exchange(known, verdict.holds() ? payload : 0, verdict);
  }
  const std::byte* inputs = gathered;
  if (cells_) {
    std::memcpy(outbox_.data(), &header, sizeof(header));
    cells_->exchange({}, outbox_.data(), leads ? sizeof(header) + order_.size() * payload : 0);
    std::memcpy(static_cast<void*>(&header), cells_->payloadOf(0), sizeof(header));
    inputs = cells_->payloadOf(0) + sizeof(header);
  }
  monitor_.leaveHandshake();
  if (!verdict.holds()) {
    throw CallMismatch(verdict);
  }
  for (size_t place = 0; payload > 0 && place < order_.size(); ++place) {
    inputs_[static_cast<size_t>(order_[place])] = inputs + place * payload;
  }
  return verdict;
}

// This rank has the inputs of `known` groups, from its own on, and multiplies that by the radix.
void Handshake::exchange(size_t known, size_t payload, Agreement& verdict) {
  const size_t groups = before_.size() - 1;
  const auto leaderAt = [&](size_t distance) { return order_[before_[distance]]; };
  const auto inputsFrom = [&](size_t distance) {
    return before_[std::min(distance + known, groups)] - before_[distance];
  };
  std::byte* gathered = outbox_.data() + sizeof(Header);
  std::byte* inbox = inboxes_.data();
  sends_.clear();
  receives_.clear();
  for (size_t distance = known; distance < std::min(known * kRadix, groups); distance += known) {
    const size_t sent = std::min(known, groups - distance);
    const Header header{sizeof(Header) + before_[sent] * payload, verdict};
    std::byte* message = outbox_.data();
    if (sent < known) {  // The last message is shorter, so it needs a header of its own.
      message = gathered + order_.size() * capacity_;
      std::memcpy(message + sizeof(Header), gathered, before_[sent] * payload);
    }
    std::memcpy(message, &header, sizeof(header));
    sends_.push_back({.peer = leaderAt(groups - distance),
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
