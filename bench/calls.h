// allfold's call for a workload.
#pragma once

#include <allfold/communicator.h>

#include <functional>

#include "workload.h"

namespace bench {

using Call = std::function<void()>;

Call prepareAllfold(allfold::Collectives& calls, const Workload& workload, const void* in,
                    void* out);

}  // namespace bench
