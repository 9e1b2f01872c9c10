// allfold's errors, as the type that torch turns into DistBackendError wherever it catches one.
#pragma once

#include <allfold/error.h>

#include <c10/util/Exception.h>

#include <string>

#include "base/errors.h"

namespace allfold::pytorch {

/// Strips the "allfold:" prefix from a message, so that another message can quote it.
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

/// Torch's CPU allocator throws a plain c10::Error when memory runs out, so the text is checked
/// too.
inline bool isOutOfMemory(const c10::Error& error) {
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         error.msg().find("DefaultCPUAllocator") != std::string::npos;
}

/// Converts the current exception to a Failure. Call it inside a catch block.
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
