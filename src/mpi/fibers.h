// Below MPI_THREAD_MULTIPLE, no background thread may call MPI. Asynchronous calls then run on
// fibers (stacks of their own) inside the program's tests and waits. Every test or wait resumes all
// fibers, so ranks may wait for their communicators in any order.
#pragma once

#include <functional>
#include <memory>

#include "base/backoff.h"
#include "base/driver.h"

namespace allfold::detail {

/// Makes a fiber that runs `work`, whose waits must use `policy`: that is how they suspend the
/// fiber. The fiber may be destroyed only after `work` has returned.
std::unique_ptr<Driver> makeFiber(WaitPolicy& policy, std::function<void()> work);

/// Resumes every busy fiber once, and returns how long they can sleep. It is a WaitPolicy::assist.
Nanoseconds driveFibers();

}  // namespace allfold::detail
