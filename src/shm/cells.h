// A call's handshake within a host: each rank publishes its signature and a payload in a cell, and
// reads all the others.
#pragma once

#include "shm/host_group.h"
#include "shm/store_choice.h"

namespace allfold::detail {

class Cells {
 public:
  explicit Cells(HostGroup& group) : group_(group) {}

  /// A payload may be written here beforehand.
  std::byte* nextPayload() const { return nextCell().payload.data(); }

  /// Whether all members gave the same signature, and none refused.
  bool exchange(const CallSignature& signature, const void* payload, size_t bytes);

  // These two are good until the next exchange.
  Agreement verdict() const;
  const std::byte* payloadOf(int member) const { return cellOf(member).payload.data(); }

 private:
  /// A cell's counter goes up by this for each handshake, and then adds the low byte of the
  /// member's count of finished calls.
  static constexpr uint64_t kStep = 256;

  const Cell& cellOf(int member) const { return group_.part(member).cells[calls_ / kStep % 2]; }
  Cell& nextCell() const { return group_.own().cells[(calls_ / kStep + 1) % 2]; }

  HostGroup& group_;
  uint64_t calls_ = kFirstCount;
  StoreChoice stores_;
};

}  // namespace allfold::detail
