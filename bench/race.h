#pragma once

#include <allfold/communicator.h>

#include <span>

#include "contenders.h"
#include "report.h"

namespace bench {

/// Times allfold and the peers turn by turn on `size` bytes, and checks their results. Collective.
Row race(const Settings& settings, allfold::Communicator& comm, std::span<const Contender> peers,
         Collective collective, const allfold::Reduction& reduction, size_t size, int root);

}  // namespace bench
