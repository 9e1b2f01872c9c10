// Pipes over one of Gloo's pairs that is connected.
#pragma once

#include "base/pipe.h"
#include "gloo/connection.h"

namespace allfold::detail {

/// The calling thread drives the socket. `timeout` is for a read that is held up within a packet.
std::unique_ptr<Pipe> makeSyncPipe(std::shared_ptr<Connection> connection, bool isLower,
                                   size_t pieceBytes, std::chrono::milliseconds timeout);

/// Gloo's I/O thread does, through bound buffers.
std::unique_ptr<Pipe> makeStagedPipe(std::shared_ptr<Connection> connection);

}  // namespace allfold::detail
