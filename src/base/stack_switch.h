// Switching between stacks on one thread, for fibers.
#pragma once

#include <ucontext.h>

#include <cstddef>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace allfold::detail {

struct Stack {
  const void* bottom = nullptr;
  size_t bytes = 0;
};

// AddressSanitizer must know which stack is in use, or an exception leaves stale marks on it.
#ifdef __SANITIZE_ADDRESS__
inline void leaveFor(Stack next, void** frames) {
  __sanitizer_start_switch_fiber(frames, next.bottom, next.bytes);
}

inline Stack arrive(void* frames) {
  Stack previous;
  __sanitizer_finish_switch_fiber(frames, &previous.bottom, &previous.bytes);
  return previous;
}
#else
inline void leaveFor(Stack /*next*/, void** /*frames*/) {}

inline Stack arrive(void* /*frames*/) {
  return {};
}
#endif

/// Saves this context in `own` and switches to `next`, which runs on `stack`. Once control comes
/// back, returns the stack that it came from, which is known only under AddressSanitizer.
inline Stack switchTo(const ucontext_t& next, Stack stack, ucontext_t& own) {
  void* frames = nullptr;
  leaveFor(stack, &frames);
  swapcontext(&own, &next);
  return arrive(frames);
}

}  // namespace allfold::detail
