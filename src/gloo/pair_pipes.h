// The two kinds of pipe over a connected Gloo pair.
#pragma once

#include "base/pipe.h"
#include "gloo/connection.h"

namespace allfold::detail {

/// A pipe whose socket the calling thread drives. `timeout` bounds a read that stalls mid-packet.
std::unique_ptr<Pipe> makeSyncPipe(std::shared_ptr<Connection> connection, bool isLower,
                                   size_t pieceBytes, std::chrono::milliseconds timeout);

/// A pipe whose socket Gloo's I/O thread drives, through bound buffers.
std::unique_ptr<Pipe> makeStagedPipe(std::shared_ptr<Connection> connection);

}  // namespace allfold::detail
