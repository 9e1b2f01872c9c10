// Nonblocking point-to-point messages on a private communicator.
#pragma once

#include <mpi.h>

#include <functional>
#include <memory>
#include <optional>

#include "base/transport.h"

namespace allfold::detail {

/// For the one collective of a transport's set-up. The preload stands in for PMPI_Iallreduce, so it
/// puts MPI's own function here while it loads.
ALLFOLD_API extern decltype(&PMPI_Iallreduce) mpisOwnIallreduce;

WaitPolicy setUpPolicy(std::optional<std::chrono::milliseconds> timeout);

/// Collective. `makePrivate` gives the communicator, which the transport then owns. Nothing is
/// allocated once that has been called, so a rank that fails leaves the others in no later step.
ALLFOLD_API std::unique_ptr<Transport> makeMpiTransport(
    int rank, int size, const WaitPolicy& policy, const std::function<MPI_Comm()>& makePrivate);

/// Takes the place of makeMpiTransport() on a rank that has failed, and tells the others so. It
/// allocates nothing, and needs `memory` for ever if it throws.
void reportFailedSetUp(MPI_Comm own, std::span<uint64_t, 2> memory, const WaitPolicy& policy);

}  // namespace allfold::detail
