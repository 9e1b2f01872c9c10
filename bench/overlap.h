// A step of training: asynchronous calls beside the program's own computing.
#pragma once

#include <chrono>

#include "calls.h"

namespace bench {

/// For a library that has only blocking calls: runs them in order on a thread of their own.
Start onWorkerThread(Call call);

/// Computes for `work` of this thread's CPU time and starts a call, `buckets` times over, as DDP's
/// backward pass does. Then it waits for all the calls.
Call overlapped(Start start, int buckets, std::chrono::microseconds work);

/// The CPU time of this process's other threads so far.
std::chrono::nanoseconds backgroundCpuTime();

}  // namespace bench
