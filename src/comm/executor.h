// Runs a schedule, on any transport and in any memory space.
//
// The buffer is cut into segments that each run the whole schedule, a few of them at a time in
// lanes. While one lane folds, the others' messages are in flight. All ranks take the lanes' rounds
// in the same order, so their messages still match.
#pragma once

#include <array>
#include <vector>

#include "base/transport.h"
#include "call/call.h"
#include "comm/memory_space.h"
#include "schedule/planner.h"

namespace allfold::detail {

class Executor {
 public:
  /// `host` reaches the ranks of this host, and is null if there are no others.
  Executor(const Topology& topology, Transport& network, Transport* host, MemorySpace& memory,
           const WaitPolicy& policy)
      : topology_(topology), network_(network), host_(host), memory_(memory), policy_(policy) {}

  void run(const Call& call, const Reducer& reducer, const Plan& plan);

 private:
  struct Lane {
    const Schedule* schedule = nullptr;  // Null while the lane is idle.
    size_t round = 0;
    Transport* busy = nullptr;  // Where the round's messages are, if it has any.
    std::array<std::byte*, kSpaceCount> spaces{};
    Slice slice{};
    std::byte* packed = nullptr;  // The segment, if the caller's buffers are out of reach.
  };

  void prepare(const Call& call, const Reducer& reducer, const Plan& plan, std::span<Lane> lanes);
  void beginSegment(Lane& lane, const Call& call, Slice slice) const;
  void endSegment(Lane& lane, const Call& call) const;
  void post(Lane& lane, const Reducer& reducer);

  /// Waits for the lane's round and runs its folds. Returns whether it was the last.
  bool complete(Lane& lane, const Reducer& reducer);

  const Topology& topology_;
  Transport& network_;
  Transport* host_;
  MemorySpace& memory_;
  const WaitPolicy& policy_;
  Schedule whole_;  // For a full segment,
  Schedule rest_;   // and for a shorter last one.
  size_t segment_ = 0;
  bool packs_ = false;
  bool streamed_ = false;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
  std::vector<const void*> sources_;
};

}  // namespace allfold::detail
