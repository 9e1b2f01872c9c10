#include "world_set_up.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <unistd.h>

#include "context/roster.h"
#include "network.h"

namespace allfold::pytorch {
namespace {

/// The environment variables that a set-up may read, as sorted NAME=value strings.
std::vector<std::string> settingVariables() {
  std::vector<std::string> found;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    if (const std::string_view text = *entry;
        text.starts_with("ALLFOLD_") || text.starts_with("GLOO_")) {
      found.emplace_back(text);
    }
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace

WorldSetUp::WorldSetUp(Communicator& communicator, bool allAreBuiltForCuda)
    : roster_(detail::Adapter::rosterOf(communicator)),
      variables_(settingVariables()),
      isBuiltForCuda_(allAreBuiltForCuda) {}

// The roster's id is random, so no earlier world has used these keys.
c10::intrusive_ptr<c10d::Store> WorldSetUp::unusedPartOf(
    const c10::intrusive_ptr<c10d::Store>& store, const std::string& groupName) {
  const std::scoped_lock lock(mutex_);
  return c10::make_intrusive<c10d::PrefixStore>(
      detail::concat("use ", ++uses_[groupName], " in world ", roster_->id), store);
}

std::optional<Communicator> WorldSetUp::derive(const c10::intrusive_ptr<c10d::Store>& unused,
                                               int rank, int size,
                                               std::chrono::milliseconds timeout) const {
  return detail::Adapter::derive(settingVariables() == variables_ ? roster_ : nullptr,
                                 std::make_shared<GroupNetwork>(unused, rank, size), timeout);
}

}  // namespace allfold::pytorch
