// A forked child, such as a data loader, inherits Gloo's sockets. If it kept them open, the peers
// would not see its parent die.
#pragma once

#include <chrono>
#include <functional>
#include <list>

#include "base/fork.h"

namespace allfold::pytorch {

/// Runs `connect`, and finds the Gloo sockets that it opened with this timeout. While the result
/// lives, forked children do not keep those sockets open.
std::list<detail::BorrowedSocket> borrowGlooConnections(std::chrono::milliseconds timeout,
                                                        const std::function<void()>& connect);

}  // namespace allfold::pytorch
