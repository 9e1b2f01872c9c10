#pragma once

#include <mpi.h>

#include <memory>

#include "mpi/channel.h"

namespace allfold::detail {

struct MpiPlacement {
  bool spansHosts;  // If not, the ranks share memory and need no messages.
  bool spansNodes;  // Whether MPI has several names for their machines.
};

std::unique_ptr<Transport> makeMpiTransport(std::shared_ptr<PrivateComm> comm,
                                            std::span<const Card> members, int rank,
                                            MpiPlacement placement);

/// Starts an allgather of `cards`, in which this rank's is in its place, among the ranks of such a
/// transport. It is apart from their calls, and takes two `requests` for each rank.
ALLFOLD_API void startCardExchange(Transport& transport, std::span<Card> cards,
                                   std::span<MPI_Request> requests);

}  // namespace allfold::detail
