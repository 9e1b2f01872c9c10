// Ctrl-C for threads that wait outside Python. Python itself tells only its main thread, which may
// be blocked on a future, as it is in DistributedDataParallel's backward pass.
#pragma once

#include <cstdint>

namespace allfold::pytorch {

/// Counts each SIGINT on its way to the present handler, until the program sets another.
void watchInterrupts();

uint32_t interruptCount();

}  // namespace allfold::pytorch
