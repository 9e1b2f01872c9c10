#pragma once

#include "base/pipe.h"
#include "mpi/channel.h"

namespace allfold::detail {

/// `channel` must outlive the pipes.
std::unique_ptr<Pipes> makeMpiPipes(Channel& channel);

}  // namespace allfold::detail
