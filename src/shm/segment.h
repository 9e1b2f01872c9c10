// Shared memory without a name. It does not live in /dev/shm, so that folder's size does not
// matter, and it goes when its last process does, however that ends. Its descriptor travels over a
// Unix socket, which also proves that two ranks really are on one host.
//
// Failures throw Error with ErrorCode::system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "base/descriptor.h"

namespace allfold::detail {

/// The last copy unmaps it.
using Mapping = std::shared_ptr<std::byte>;

/// Ranks' parts of a segment start at multiples of this: the largest page that Linux uses.
inline constexpr size_t kPartAlignment = size_t{64} * 1024;

Descriptor createSegment(size_t bytes);

/// Maps a segment of `parts` equal parts, and commits the memory of part `own`. Its pages are then
/// near this rank, and touching them cannot raise SIGBUS.
Mapping mapSegment(const Descriptor& segment, size_t partBytes, size_t parts, size_t own);

/// Zeroed memory of this process alone.
Mapping mapPrivate(size_t bytes);

uint64_t randomNumber();

/// A datagram socket in the abstract namespace, which leaves no file. No call blocks.
class Mailbox {
 public:
  Mailbox();

  uint64_t address() const { return address_; }

  /// From now on, only that mailbox can send to this one.
  void listenOnlyTo(uint64_t sender);

  /// A receiver that cannot be reached finds its mailbox empty, and reports that itself.
  void send(uint64_t receiver, uint64_t token, const Descriptor& segment);

  /// Drops what came with another token. Throws if nothing came with this one.
  Descriptor receive(uint64_t token);

 private:
  Descriptor socket_;
  uint64_t address_;
};

}  // namespace allfold::detail
