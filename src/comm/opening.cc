#include "comm/opening.h"

#include <algorithm>

#include "schedule/planner.h"

namespace allfold::detail {

struct Opening::Header {
  uint64_t length;
  Agreement verdict;
};

Opening::Opening(Transport& network, const WaitPolicy& policy)
    : network_(network),
      policy_(policy),
      capacity_(kOpeningCapacity / static_cast<size_t>(network.size()) / Reduction::kMaxAlignment *
                Reduction::kMaxAlignment),
      inputs_(static_cast<size_t>(network.size())) {
  static_assert(sizeof(Header) == kCacheLineBytes);
  outbox_.reserve(2 * sizeof(Header) + 2 * kOpeningCapacity);
  inboxes_.reserve(kOpeningRadix * sizeof(Header) + kOpeningCapacity);
}

void Opening::leakBuffers() {
  outbox_.leak();
  inboxes_.leak();
}

void Opening::run(const Call& call, bool rides) {
  const int rank = network_.rank();
  const size_t payload = rides ? call.inputBytes(network_.size()) : 0;
  std::byte* own = outbox_.data() + sizeof(Header);
  if (call.contributes(rank)) {
    call.read(own, {0, rides ? call.inputCount(network_.size()) : 0});
  } else {
    std::memset(own, 0, payload);
  }
  inputs_[static_cast<size_t>(rank)] = own;

  Agreement verdict = Agreement::of(call.description, rank);
  for (size_t known = 1; known < inputs_.size(); known *= kOpeningRadix) {
    exchange(known, verdict.holds() ? payload : 0, verdict);
  }
  if (!verdict.holds()) {
    throw Dispute(verdict);
  }
  if (rides) {
    call.finishFrom(inputs_, rank);
  }
}

// This rank has the inputs of `known` ranks, from itself on, and multiplies that by the radix.
void Opening::exchange(size_t known, size_t payload, Agreement& verdict) {
  const size_t size = inputs_.size();
  const auto rank = static_cast<size_t>(network_.rank());
  const size_t end = std::min(known * kOpeningRadix, size);
  const auto stamp = [&](std::byte* message, size_t inputs) {
    const Header header{sizeof(Header) + inputs * payload, verdict};
    std::memcpy(message, &header, sizeof(header));
    return header.length;
  };
  std::byte* gathered = outbox_.data() + sizeof(Header);
  std::byte* inbox = inboxes_.data();
  sends_.clear();
  receives_.clear();
  for (size_t distance = known; distance < end; distance += known) {
    const size_t inputs = std::min(known, size - distance);
    std::byte* message = outbox_.data();
    if (inputs < known) {  // The last message is shorter, so it needs a header of its own.
      message = gathered + kOpeningCapacity;
      std::memcpy(message + sizeof(Header), gathered, inputs * payload);
    }
    sends_.push_back(
        {static_cast<int>((rank + size - distance) % size), message, stamp(message, inputs)});
    receives_.push_back({static_cast<int>((rank + distance) % size), inbox,
                         sizeof(Header) + inputs * capacity_, true});
    inbox += receives_.back().bytes;
  }
  network_.post(sends_, receives_);
  network_.wait(policy_);

  size_t distance = known;
  for (const Message& message : receives_) {
    Header header{};
    std::memcpy(static_cast<void*>(&header), message.data, sizeof(header));
    verdict.merge(header.verdict);
    const size_t inputs = std::min(known, size - distance);
    const std::byte* arrived = message.data + sizeof(Header);
    if (end < size) {  // The next round sends them on, and reuses the inboxes.
      arrived = static_cast<std::byte*>(
          std::memcpy(gathered + distance * payload, arrived, inputs * payload));
    }
    for (size_t i = 0; i < inputs; ++i) {
      inputs_[(rank + distance + i) % size] = arrived + i * payload;
    }
    distance += known;
  }
}

}  // namespace allfold::detail
