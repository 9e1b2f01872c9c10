// The staging memory of one communicator's calls, which each rank borrows for one call at a time.
//
// Before a call's handshake, a rank writes the offset of its block in its mailbox. Calls alternate
// between two slots for that offset. Two are enough: a rank that writes the offset for call n + 2
// has seen every peer's handshake of call n + 1, so they have all read the offset for call n.
#pragma once

#include <vector>

#include "shm/host_group.h"

namespace allfold::detail {

class Staging {
 public:
  explicit Staging(HostGroup& group) : group_(group) {}
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() = default;

  /// Borrows a block for this call, and publishes its offset. Call it before the handshake.
  void borrow();

  /// Backs the first `bytes` of this rank's block with memory. Call it before writing to them.
  void commit(size_t bytes) {
    if (bytes > block_->committed) {
      commitMore(bytes);
    }
  }

  /// Looks up the peers' blocks. Call it after a handshake in which the ranks agreed.
  void findPeers();

  std::byte* own() const { return block_->data; }
  std::byte* of(int member) const { return blocks_[static_cast<size_t>(member)].data; }

  /// Returns the block once this rank has finished the call. The peers may still be reading it.
  void giveBack() { giveBack(group_.finished()); }

  /// Gives up the block after a failure. It is not lent again until all members have left the
  /// communicator, and never if a transport `stillUses` it.
  void abandon(bool stillUses) noexcept;

 private:
  struct Block {
    uint64_t offset = UINT64_MAX;
    std::byte* data = nullptr;
  };

  void commitMore(size_t bytes);

  void giveBack(uint64_t lastEntry) noexcept {
    if (std::exchange(borrowed_, false)) {
      block_->lastEntry = lastEntry;
      Pool<StagingBlock>::giveBack(*block_);
    }
  }

  HostGroup& group_;
  Pool<StagingBlock>::Item* block_ = nullptr;  // This call's, or the last one's.
  bool borrowed_ = false;
  size_t calls_ = 0;
  std::vector<Block> blocks_;  // By member.
};

}  // namespace allfold::detail
