// The default group's set-up, which its subgroups reuse. A subgroup then needs only one exchange on
// the store.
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

  /// Returns ALLFOLD_TIMEOUT if it is set, and otherwise the group's `own` timeout.
  std::chrono::milliseconds timeoutFor(std::chrono::milliseconds own) const {
    return fixedTimeout_.value_or(own);
  }

  /// Collective. Makes a subgroup's communicator. Returns nothing on all ranks if any rank has
  /// changed its environment variables since the set-up.
  std::optional<Communicator> derive(const c10::intrusive_ptr<c10d::Store>& unused, int rank,
                                     int size, std::chrono::milliseconds timeout) const;

 private:
  std::shared_ptr<const detail::Roster> roster_;
  std::vector<std::string> variables_;
  bool isBuiltForCuda_;
  std::optional<std::chrono::milliseconds> fixedTimeout_ = detail::resolveSettings({}).timeout;
  std::mutex mutex_;
  // How often each group name has been used. A new group may have the name of a destroyed one.
  std::map<std::string, int> uses_;
};

}  // namespace allfold::pytorch
