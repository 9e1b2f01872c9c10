// Below MPI_THREAD_MULTIPLE, asynchronous calls run on stacks of their own, inside the caller's
// tests and waits. Each of those drives them all, so ranks may wait for communicators in any order.
#pragma once

#include <functional>
#include <memory>

#include "base/backoff.h"
#include "base/driver.h"

namespace allfold::detail {

/// `work` waits under `policy`. It is destroyed only after that has returned.
std::unique_ptr<Driver> makeFiber(WaitPolicy& policy, std::function<void()> work);

/// A WaitPolicy::assist.
Nanoseconds driveFibers();

}  // namespace allfold::detail
