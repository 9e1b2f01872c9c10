// After a failure, finds the culprit: the rank that held the others up. The peer that this rank was
// waiting for may itself only have been waiting for another rank.
#pragma once

#include "base/transport.h"
#include "shm/host_group.h"

namespace allfold::detail {

/// Returns the timeout `error`. If the rank that it names is alive and another shows no sign of
/// life, the result blames that other rank. `host` is null if this rank shares no memory. The
/// search takes up to 1.5 seconds, and the transport cannot be used afterwards.
Error traceTimeout(const Error& error, const HostGroup* host, Transport& network) noexcept;

/// Returns the lost-connection `error`, or blames another rank if this host has recorded that
/// rank's failure. The peer may have closed its connection only because of that failure.
Error traceLoss(const Error& error, const HostGroup* host) noexcept;

}  // namespace allfold::detail
