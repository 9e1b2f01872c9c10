// The one exception type that allfold throws.
#pragma once

#include <allfold/config.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace allfold {

enum class ErrorCode : uint8_t {
  invalidArgument,  ///< A bad argument or setting, on this rank or another. Nothing was written.
  mismatch,         ///< Ranks made different calls. Nothing was written.
  timeout,          ///< A rank did not answer in time.
  remote,           ///< Another rank failed or left, or the connection to it broke.
  system,   ///< The operating system, Gloo, MPI, CUDA or a user's function failed on this rank.
  aborted,  ///< This rank called Communicator::abort(), or was interrupted.
};

class ALLFOLD_API Error : public std::runtime_error {
 public:
  static constexpr int kNoRank = -1;

  Error(ErrorCode code, const std::string& message, int rank = kNoRank)
      : std::runtime_error("allfold: " + message), code_(code), rank_(rank) {}

  ErrorCode code() const noexcept { return code_; }

  /// The rank that caused the error, or kNoRank where that is unknown or has no meaning.
  int rank() const noexcept { return rank_; }

 private:
  ErrorCode code_;
  int rank_;
};

}  // namespace allfold
