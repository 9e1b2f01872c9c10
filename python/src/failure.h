// allfold's errors, as the type that torch turns into DistBackendError wherever it catches one.
#pragma once

#include <allfold/error.h>

#include <c10/util/Exception.h>

#include <string>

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

}  // namespace allfold::pytorch
