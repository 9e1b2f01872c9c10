// What the C functions and the Fortran routines have in common.
#pragma once

#include <allfold/c.h>
#include <allfold/communicator.h>

#include "base/errors.h"
#include "base/text.h"

// NOLINTNEXTLINE(readability-identifier-naming): a C name.
struct allfold_communicator {
  allfold::Communicator communicator;
};

namespace allfold::c {

/// Converts the current exception to a status, and keeps it for allfold_error_message(). Call it
/// inside a catch block.
ALLFOLD_API allfold_status statusOfCurrentError() noexcept;

template <typename Body>
allfold_status guarded(Body body) noexcept {
  try {
    body();
    return ALLFOLD_SUCCESS;
  } catch (...) {
    return statusOfCurrentError();
  }
}

template <typename T>
T& required(T* pointer, const char* what) {
  if (pointer == nullptr) {
    detail::refuse(what, " is null");
  }
  return *pointer;
}

inline Communicator& communicatorOf(allfold_comm comm) {
  return required(comm, "the communicator").communicator;
}

/// Sets `arguments.reduction`. For a bad type or operation it sets `arguments.localError` instead,
/// which the call then reports to all ranks.
ALLFOLD_API void chooseReduction(detail::Arguments& arguments, allfold_type type, allfold_op op);

inline bool isRegistered(allfold_op op) {
  return op > UINT8_MAX;
}

}  // namespace allfold::c
