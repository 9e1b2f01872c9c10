// After a timeout, finds the rank that held the others up. The one that this rank was waiting for
// may only have been waiting for another in turn.
#pragma once

#include "base/transport.h"
#include "shm/host_group.h"

namespace allfold::detail {

/// The same error, but about a rank that shows no sign of life if its own does. `host` is null if
/// this rank shares no memory. It takes up to half a second, and the transport is of no further
/// use.
Error traceTimeout(const Error& error, const HostGroup* host, Transport& network) noexcept;

}  // namespace allfold::detail
