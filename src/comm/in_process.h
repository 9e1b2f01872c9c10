// All the ranks of a job within one process, for a simulator that takes turns running them.
#pragma once

#include <allfold/communicator.h>

#include <functional>
#include <vector>

#include "base/link.h"
#include "base/transport.h"

namespace allfold::detail {

/// There is no set-up, and the link is not measured. Ranks with equal `hostLabels` share memory,
/// and wait for each other through `policy`. The settings are those of the environment.
ALLFOLD_API std::vector<Communicator> makeRanksInProcess(
    std::span<const int> hostLabels, Link link, const WaitPolicy& policy,
    const std::function<std::unique_ptr<Transport>(int rank)>& makeTransport);

}  // namespace allfold::detail
