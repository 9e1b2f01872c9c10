#pragma once

#include <allfold/communicator.h>

#include <span>

#include "contenders.h"
#include "settings.h"

namespace bench {

/// Prints each contender's error against the exact sum, and how many of its results change with the
/// size of the buckets. Returns whether none of allfold's did, where it promises that. Collective.
bool reportAccuracy(const Settings& settings, allfold::Communicator& comm,
                    std::span<const Contender> peers);

}  // namespace bench
