// Torch releases the GIL around collectives, but not around everything that may wait.
#pragma once

#include <pybind11/pybind11.h>

namespace allfold::pytorch {

/// Releases the GIL while it lives, if this thread holds it.
class WithoutGil {
 public:
  WithoutGil() : state_(isHeld() ? PyEval_SaveThread() : nullptr) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  ~WithoutGil() {
    if (state_ != nullptr) {
      PyEval_RestoreThread(state_);
    }
  }

 private:
  // PyGILState_Check() always says yes once the process has made a subinterpreter.
  static bool isHeld() {
    const PyThreadState* running = pybind11::detail::get_thread_state_unchecked();
    return Py_IsInitialized() != 0 && running != nullptr &&
           running == PyGILState_GetThisThreadState();
  }

  PyThreadState* state_;
};

}  // namespace allfold::pytorch
