#pragma once

#include <mpi.h>

#include <memory>

#include "mpi/channel.h"

namespace allfold::detail {

struct MpiPlacement {
  bool spansHosts;  // If not, the ranks share memory and need no messages.
  bool spansNodes;  // Whether the ranks have more than one MPI processor name.
};

std::unique_ptr<Transport> makeMpiTransport(std::shared_ptr<PrivateComm> comm,
                                            std::span<const Card> members, int rank,
                                            MpiPlacement placement);

/// Starts a nonblocking allgather of `cards` among the ranks of an MPI `transport`. This rank's
/// card must be filled in. The exchange is independent of the communicator's calls, and needs two
/// `requests` for each rank.
ALLFOLD_API void startCardExchange(Transport& transport, std::span<Card> cards,
                                   std::span<MPI_Request> requests);

}  // namespace allfold::detail
