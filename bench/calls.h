// allfold's call for a workload.
#pragma once

#include <allfold/communicator.h>

#include <functional>

#include "workload.h"

namespace bench {

using Call = std::function<void()>;

/// Starts a call, and returns what waits for its end.
using Start = std::function<Call()>;

/// For an allreduce.
Start prepareAllfoldAsync(allfold::Collectives& calls, const Workload& workload, const void* in,
                          void* out);

Call prepareAllfold(allfold::Collectives& calls, const Workload& workload, const void* in,
                    void* out);

}  // namespace bench
