// How the ranks of a communicator that is not set up compare their calls, and agree to set it up.
#pragma once

#include <allfold/communicator.h>

#include <span>

#include "base/scratch.h"
#include "preload/program_comm.h"

namespace allfold::preload {

/// Where a rank stands with setting the communicator up.
struct SetUpStatus {
  uint64_t serial;  // Of the cached Communicator that it holds, or 0.
  uint32_t spent;
  bool full;  // It can keep no more Communicators.
};

/// Until a communicator is set up, every step that the ranks must agree on starts with an exchange
/// of headers. So a rank that fails can always say so with its next header.
class Headers {
 public:
  /// Local. `counts` are those of a reduce-scatter whose blocks differ. A rank that `refuses` has
  /// all pass the call on.
  Headers(ProgramComm& comm, detail::Scratch& memory, const detail::Arguments& arguments,
          std::span<const size_t> counts, std::span<const std::byte> input, bool refuses);

  /// Collective.
  void exchange(const SetUpStatus& status);

  /// Takes the place of a rank's next exchange, after it has failed.
  static void reportFailure(const ProgramComm& comm) noexcept;

  /// A rank that has reported a failure, or Error::kNoRank.
  int failedRank() const { return failedRank_; }

  bool anyRefuses() const { return anyRefuses_; }

  /// The serial if all have the same, the most spent, and whether any is full.
  const SetUpStatus& status() const { return status_; }

  /// Whether all made the same call, under the same valid settings.
  bool agreed() const { return agreed_; }

  bool oneHost() const { return oneHost_; }

  /// Whether the ranks need a network, and all can make a communicator for it.
  bool shouldCreate() const { return !oneHost_ && allMayCreate_; }

  const std::byte* inputOf(size_t rank) const;

  /// After a call that all ranks agreed on. Its successor's headers get room for an input as large,
  /// which saves that a second exchange.
  void expectSimilarCall();

 private:
  ProgramComm& comm_;
  detail::Scratch& memory_;
  const detail::Arguments& arguments_;
  std::span<const size_t> counts_;
  std::span<const std::byte> input_;
  bool refuses_;
  SetUpStatus status_{};
  int failedRank_ = Error::kNoRank;
  bool anyRefuses_ = false;
  bool agreed_ = true;
  bool oneHost_ = true;
  bool allMayCreate_ = true;
};

/// Whether an exchange among all of the job's ranks has shown that each has ALLFOLD_REPORT.
bool allRanksReport();

}  // namespace allfold::preload
