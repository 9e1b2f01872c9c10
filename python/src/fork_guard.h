// A forked child, such as a data loader, inherits Gloo's sockets. If it kept them open, the peers
// would not see its parent die.
#pragma once

#include <functional>

namespace allfold::pytorch {

/// Runs `connect`. Forked children close the TCP connections that the process opened meanwhile;
/// torch does not say which are Gloo's.
void connectForThisProcessOnly(const std::function<void()>& connect);

}  // namespace allfold::pytorch
