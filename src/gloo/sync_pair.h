// One of Gloo's TCP pairs in sync mode, which saves two trips through its I/O thread per message.
// Its reads and writes block, so callers ask poll() first.
#pragma once

#include "gloo/connection.h"

namespace allfold::detail {

class SyncPair {
 public:
  /// `pieceBytes` is from measureSyncPiece(). The two ends differ in `isLower`.
  SyncPair(Connection& connection, bool isLower, size_t pieceBytes,
           std::chrono::milliseconds timeout);

  int socket() const { return socket_; }

  /// For a read or write that is held up within a piece.
  void setTimeout(std::chrono::milliseconds timeout) const;

  /// Writes a piece of a message of `bytes`, which lands at the same offset.
  void send(void* message, size_t bytes, size_t offset, size_t pieceBytes);

  /// Reads one piece.
  void receive(void* message, size_t bytes);

 private:
  int socket_ = -1;
  GlooBuffer out_;
  GlooBuffer in_;
};

/// The longest write that a socket of the device takes without blocking once it is writable. 0
/// unless its pairs are plain TCP, with the members that tcp_members.h expects. To find out, it
/// connects two pairs to each other.
size_t measureSyncPiece(const GlooDevice& device);

}  // namespace allfold::detail
