// The store, name and ranks with which a group was connected. Groups that are made from it, as by
// shrink or reconfigure, need them to connect.
#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <string>
#include <vector>

#include "session.h"

namespace allfold::pytorch {

struct Origin {
  c10::intrusive_ptr<c10d::Store> store;
  std::string name;
  std::vector<uint64_t> globalRanks;  // By rank in the group.

  /// The origin of a group of `members`, whose keys in the store begin with `prefix`.
  Origin within(const std::string& prefix, std::vector<uint64_t> members) const;

  /// Collective. Call it without the GIL. `callersRanks` gives each member's rank in the caller's
  /// existing group, and errors name members by those ranks. `world` must be null on all ranks or
  /// on none.
  std::shared_ptr<Session> connect(int rank, Session::Milliseconds timeout,
                                   const std::vector<uint64_t>& callersRanks = {},
                                   WorldSetUp* world = nullptr) const;
};

}  // namespace allfold::pytorch
