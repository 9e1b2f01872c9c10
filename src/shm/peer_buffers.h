// Lets the ranks of a host reach each other's buffers without staging. In a call's handshake each
// rank makes an offer, which says how its buffers can be reached. All ranks read all offers, and
// so choose the same way.
#pragma once

#include <vector>

#include "call/call.h"
#include "schedule/program.h"
#include "shm/host_group.h"
#include "shm/single_copy.h"

namespace allfold::detail {

class PeerBuffers {
 public:
  /// A buffer that the rank does not use in the call counts as both shared and readable.
  struct Offer {
    uint64_t in = 0;  // A Heap::Handle, or an address if the input is only readable.
    Heap::Handle out = 0;
    bool sharesInput = false;
    bool sharesOutput = false;
    bool isReadable = false;  // Whether the rank would have its input read by a single copy.

    /// Whether the rank expects the call to do without staging.
    bool isHopeful() const { return in != 0 || out != 0 || isReadable; }
  };
  static_assert(sizeof(Offer) <= Entry::kFirstLineBytes);

  /// `processes` are by member, and empty unless all can read each other.
  PeerBuffers(const HostGroup& group, std::span<const ProcessHandle> processes, bool hasOtherHosts)
      : group_(group), processes_(processes), hasOtherHosts_(hasOtherHosts) {}

  bool hasSingleCopy() const { return !processes_.empty(); }

  /// Begins a call.
  const Offer& offer(const Call& call);

  /// How the call runs if the other ranks' buffers are like this one's.
  Access expectedAccess(const Call& call) const;

  /// How the call runs. `offerOf` gives a member's offer, from the handshake.
  Access accept(const Call& call, const std::function<const void*(int)>& offerOf);

  /// After peers have written to the output; see Heap::throwIfWithdrawn().
  void checkOutput(const Call& call) const;

  /// For a call that has failed after offer(); see Heap::withdraw().
  void withdraw(const Call& call);

  /// After accept(). With Access::singleCopy, the address is only for read().
  std::byte* bufferOf(int member, Space space) const {
    const Buffers& buffers = buffers_[static_cast<size_t>(member)];
    return space == Space::input ? buffers.in : buffers.out;
  }

  /// Whether peers can read the buffer of this rank's that starts at `data`.
  ALLFOLD_API bool isReadable(const std::byte* data);

  /// Copies from the memory of `member` with one system call.
  ALLFOLD_API void read(int member, void* to, const void* from, size_t bytes) const;

 private:
  struct Buffers {
    std::byte* in;
    std::byte* out;
  };

  const HostGroup& group_;
  std::span<const ProcessHandle> processes_;
  bool hasOtherHosts_;
  const std::byte* lastReadable_ = nullptr;
  Offer own_;                     // For the current call,
  std::vector<Buffers> buffers_;  // and the members' buffers in it.
};

}  // namespace allfold::detail
