// One of Gloo's TCP pairs in sync mode, which saves two trips through its I/O thread per message.
// Its reads and writes block, so callers ask poll() first.
#pragma once

#include "gloo/connection.h"

namespace allfold::detail {

class SyncPair {
 public:
  /// `pieceBytes` is from measureSyncPiece(). Exactly one of the two ends sets `isLower`.
  SyncPair(Connection& connection, bool isLower, size_t pieceBytes,
           std::chrono::milliseconds timeout);

  int socket() const { return socket_; }

  /// Bounds a read or write that stalls in the middle of a piece.
  void setTimeout(std::chrono::milliseconds timeout) const;

  /// Sends `pieceBytes` from `offset` of a message of `bytes`. The piece lands at the same offset
  /// in the receiver's message.
  void send(void* message, size_t bytes, size_t offset, size_t pieceBytes);

  /// Reads one piece.
  void receive(void* message, size_t bytes);

 private:
  int socket_ = -1;
  GlooBuffer out_;
  GlooBuffer in_;
};

/// Returns the longest write that a writable socket of the device takes without blocking. Returns 0
/// unless the device's pairs are plain TCP, with the layout that tcp_members.h expects. To find
/// out, it connects two pairs to each other.
size_t measureSyncPiece(const GlooDevice& device);

}  // namespace allfold::detail
