// The default group's set-up, which its subgroups take over. They then need one exchange on the
// store.
#pragma once

#include <allfold/communicator.h>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "comm/adapter.h"

namespace allfold::pytorch {

/// Thread-safe.
class WorldSetUp {
 public:
  /// For a communicator that has just been made, and that does not run on torch's gloo backend.
  WorldSetUp(Communicator& communicator, bool allAreBuiltForCuda);

  bool isBuiltForCuda() const { return isBuiltForCuda_; }

  /// The part of a subgroup's store that none of its ranks has used.
  c10::intrusive_ptr<c10d::Store> unusedPartOf(const c10::intrusive_ptr<c10d::Store>& store,
                                               const std::string& groupName);

  /// ALLFOLD_TIMEOUT's, or else the group's own.
  std::chrono::milliseconds timeoutFor(std::chrono::milliseconds own) const {
    return fixedTimeout_.value_or(own);
  }

  /// Collective. It gives nothing on all ranks if any has changed its settings since.
  std::optional<Communicator> derive(const c10::intrusive_ptr<c10d::Store>& unused, int rank,
                                     int size, std::chrono::milliseconds timeout) const;

 private:
  std::shared_ptr<const detail::Roster> roster_;
  std::vector<std::string> variables_;
  bool isBuiltForCuda_;
  std::optional<std::chrono::milliseconds> fixedTimeout_ = detail::resolveSettings({}).timeout;
  std::mutex mutex_;
  std::map<std::string, int>
      uses_;  // Of each name. A group may have that of one that was destroyed.
};

}  // namespace allfold::pytorch
