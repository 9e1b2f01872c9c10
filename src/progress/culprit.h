// After a failure, finds the rank that held the others up. The one that this rank was waiting for
// may only have been waiting for another in turn.
#pragma once

#include "base/transport.h"
#include "shm/host_group.h"

namespace allfold::detail {

/// The same error, but about a rank that shows no sign of life if its own does. `host` is null if
/// this rank shares no memory. It takes up to 1.5 seconds, and the transport is of no further
/// use.
Error traceTimeout(const Error& error, const HostGroup* host, Transport& network) noexcept;

/// The same for a connection that was lost. Its rank may only have given up on another, which this
/// host has heard of meanwhile.
Error traceLoss(const Error& error, const HostGroup* host) noexcept;

}  // namespace allfold::detail
