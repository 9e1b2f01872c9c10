// A forked child, such as a data loader, inherits Gloo's sockets. If it kept them open, the peers
// would not see its parent die.
#pragma once

#include <functional>
#include <list>

#include "base/fork.h"

namespace allfold::pytorch {

/// Runs `connect`, and borrows the TCP connections that the process opened meanwhile: torch does
/// not say which are Gloo's.
std::list<detail::BorrowedSocket> borrowNewConnections(const std::function<void()>& connect);

}  // namespace allfold::pytorch
