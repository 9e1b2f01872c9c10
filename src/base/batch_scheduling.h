// Linux's batch scheduling, under which a thread that wakes does not interrupt the one that is
// running. It gets the same share of the core, and an idle core at once.
#pragma once

#include <sched.h>

namespace allfold::detail {

/// Puts this thread under batch scheduling while the object lives. Nothing changes if the program
/// has chosen a policy of its own, or if the kernel refuses.
class BatchScheduling {
 public:
  BatchScheduling() : isSet_(sched_getscheduler(0) == SCHED_OTHER && setPolicy(SCHED_BATCH)) {}
  BatchScheduling(const BatchScheduling&) = delete;
  BatchScheduling& operator=(const BatchScheduling&) = delete;
  ~BatchScheduling() {
    if (isSet_) {
      setPolicy(SCHED_OTHER);
    }
  }

 private:
  static bool setPolicy(int policy) {
    const sched_param noPriority{};
    return sched_setscheduler(0, policy, &noPriority) == 0;
  }

  bool isSet_;
};

}  // namespace allfold::detail
