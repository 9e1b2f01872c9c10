// What a group was connected from, which its survivors need to connect again.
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

  /// For some of the ranks, with keys of their own in the store.
  Origin within(const std::string& prefix, std::vector<uint64_t> members) const;

  /// Collective. Without the GIL. `callersRanks` has each member's rank in the group that the
  /// caller holds, by which an error names it. `world` is null on all ranks, or on none.
  std::shared_ptr<Session> connect(int rank, Session::Milliseconds timeout,
                                   const std::vector<uint64_t>& callersRanks = {},
                                   WorldSetUp* world = nullptr) const;
};

}  // namespace allfold::pytorch
