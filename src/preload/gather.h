// A reduction that needs no set-up: MPI gathers every rank's input, and each rank folds them.
#pragma once

#include <allfold/communicator.h>

#include <array>

#include "base/scratch.h"
#include "preload/program_comm.h"

namespace allfold::preload {

/// Where a rank stands with setting the communicator up.
struct SetUpStatus {
  uint64_t serial;  // Of the cached Communicator that it holds, or 0.
  uint32_t spent;
  bool full;  // It can keep no more Communicators.
  std::array<std::byte, 3> unused{};
};

/// Until a communicator is set up, every step starts with an exchange of headers. So a rank that
/// fails can always say so with its next header.
class Gather {
 public:
  /// Local. It takes all the memory that it may need, if finish() would gather no more than
  /// `limit`.
  Gather(const ProgramComm& comm, const detail::Arguments& arguments, size_t limit);

  /// Collective: the ranks describe their calls to each other.
  void exchangeHeaders(const SetUpStatus& status);

  /// Takes the place of a rank's next exchange of headers, after it has failed.
  static void reportFailure(const ProgramComm& comm) noexcept;

  /// A rank that has reported a failure, or Error::kNoRank.
  int failedRank() const { return failedRank_; }

  bool anyRefuses() const { return anyRefuses_; }

  /// The serial if all have the same, the most spent, and whether any is full.
  const SetUpStatus& status() const { return status_; }

  /// Whether all made the same call, under the same valid settings.
  bool agreed() const { return agreed_; }

  bool sameVersion() const { return sameVersion_; }

  /// Whether the ranks need a network, and all can make a communicator for it.
  bool shouldCreate() const { return !oneHost_ && allMayCreate_; }

  size_t inputBytes() const { return inputBytes_; }

  /// Collective, for a call that is agreed, within the limit, and has no local error.
  void finish();

 private:
  bool inspectBuffers();
  void exchange(std::byte* all, size_t bytesPerRank);

  const ProgramComm& comm_;
  const detail::Arguments& arguments_;
  SetUpStatus status_{};
  detail::Scratch memory_;  // The headers, a pointer for each rank, and larger inputs.
  size_t inputBytes_ = 0;
  bool refuses_;
  int failedRank_ = Error::kNoRank;
  bool anyRefuses_ = false;
  bool agreed_ = true;
  bool sameVersion_ = true;
  bool oneHost_ = true;
  bool allMayCreate_ = true;
};

}  // namespace allfold::preload
