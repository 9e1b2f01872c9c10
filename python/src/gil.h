// Torch releases the GIL around collectives, but not around everything that may wait.
#pragma once

#include <Python.h>

namespace allfold::pytorch {

/// Releases the GIL while it lives, if this thread holds it.
class WithoutGil {
 public:
  WithoutGil()
      : state_(Py_IsInitialized() != 0 && PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr) {
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  ~WithoutGil() {
    if (state_ != nullptr) {
      PyEval_RestoreThread(state_);
    }
  }

 private:
  PyThreadState* state_;
};

}  // namespace allfold::pytorch
