#pragma once

#include "base/pipe.h"
#include "shm/host_group.h"

namespace allfold::detail {

/// To the other members. It uses only what `group` shares between threads.
std::unique_ptr<Pipes> makeHostPipes(HostGroup& group);

}  // namespace allfold::detail
