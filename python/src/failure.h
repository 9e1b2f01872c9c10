// allfold's errors, as the type that torch turns into DistBackendError wherever it catches one.
#pragma once

#include <allfold/error.h>

#include <c10/util/Exception.h>

#include <string>

#include "base/errors.h"

namespace allfold::pytorch {

/// A message of allfold's without its prefix, to quote inside another.
inline std::string reasonIn(const std::string& message) {
  return message.substr(message.find(' ') + 1);
}

class Failure : public c10::DistBackendError {
 public:
  explicit Failure(const allfold::Error& error)
      : DistBackendError(error.what(), c10::Backtrace()),
        code_(error.code()),
        rank_(error.rank()) {}
  Failure(ErrorCode code, const std::string& message) : Failure(allfold::Error(code, message)) {}

  ErrorCode code() const { return code_; }
  int rank() const { return rank_; }

 private:
  ErrorCode code_;
  int rank_;
};

/// Torch's CPU allocator has no type of its own for it.
inline bool isOutOfMemory(const c10::Error& error) {
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         error.msg().find("DefaultCPUAllocator") != std::string::npos;
}

/// Inside a catch block: the exception as a Failure.
inline Failure currentFailure() {
  try {
    throw;
  } catch (const c10::Error& error) {
    return {ErrorCode::system, error.what_without_backtrace()};
  } catch (...) {
    return Failure(detail::currentError());
  }
}

}  // namespace allfold::pytorch
