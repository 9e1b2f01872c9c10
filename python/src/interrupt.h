// Ctrl-C for threads that wait outside Python. Python itself tells only its main thread, which may
// be blocked on a future, as it is in DistributedDataParallel's backward pass.
#pragma once

#include <cstdint>

namespace allfold::pytorch {

/// Installs a SIGINT handler that calls the current one and counts the signal. Counting stops if
/// the program sets another handler.
void watchInterrupts();

uint32_t interruptCount();

}  // namespace allfold::pytorch
