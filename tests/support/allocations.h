// Counts and fails C++ allocations. Using it replaces operator new in the whole process.
#pragma once

#include <cstddef>

namespace allfold::test {

size_t allocationsOfThisThread();

/// Allocations never fail on the threads that exist now, other than this one. Gloo's I/O thread
/// would end the process.
void spareOtherThreads();

/// Nor do they fail on a thread for which this returns true.
void spareWhile(bool (*condition)());

/// While it lives, the allocation with that index fails, and with `forGood` all later ones too.
class FailingAllocation {
 public:
  FailingAllocation(long index, bool forGood);
  FailingAllocation(const FailingAllocation&) = delete;
  FailingAllocation& operator=(const FailingAllocation&) = delete;
  ~FailingAllocation();

  /// Whether one has failed since the last of these was made.
  static bool happened();
};

}  // namespace allfold::test
