// Reaching the other ranks' buffers without staging, for a communicator on one host. Each rank
// makes an offer in the handshake, and they go ahead if all have made the same kind.
#pragma once

#include <vector>

#include "call/call.h"
#include "schedule/program.h"
#include "shm/host_group.h"
#include "shm/shared_buffers.h"
#include "shm/single_copy.h"

namespace allfold::detail {

class PeerBuffers {
 public:
  struct Offer {
    static constexpr uint64_t kSingleCopy = UINT64_MAX;

    uint64_t kind = 0;  // An allocation's id, kSingleCopy, or 0 for staging.
    uint64_t in = 0;    // Offsets in the rank's part of the allocation, or addresses.
    uint64_t out = 0;

    Access access() const {
      return kind == 0 ? Access::staged : kind == kSingleCopy ? Access::singleCopy : Access::mapped;
    }
  };
  static_assert(sizeof(Offer) <= Entry::kFirstLineBytes);

  /// `processes` are by member, and empty unless all can read each other.
  PeerBuffers(const HostGroup& group, std::span<const ProcessHandle> processes)
      : group_(group), processes_(processes) {}

  SharedBuffers& shared() { return shared_; }
  bool hasSingleCopy() const { return !processes_.empty(); }

  Offer offer(const Call& call);

  /// Whether the members' offers are all like this rank's.
  bool accept(const Call& call, const Offer& own, const std::function<const void*(int)>& offerOf);

  /// For a call that has failed after offer(). A peer that was stopped may yet go on with the call,
  /// and write to this rank's output. So the rank's shared buffer becomes private memory.
  void withdraw(const Call& call);

  /// With Access::singleCopy, it is only for read().
  std::byte* bufferOf(int member, Space space) const;

  /// Whether peers can read the buffer of this rank's that starts at `data`.
  ALLFOLD_API bool isReadable(const std::byte* data);

  ALLFOLD_API void read(int member, void* to, const void* from, size_t bytes) const;

 private:
  const HostGroup& group_;
  std::span<const ProcessHandle> processes_;
  const std::byte* lastReadable_ = nullptr;
  SharedBuffers shared_;
  const SharedBuffers::Allocation* allocation_ = nullptr;  // These two are the current call's.
  std::vector<Offer> offers_;
};

}  // namespace allfold::detail
