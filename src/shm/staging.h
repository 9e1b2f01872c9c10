// The staging memory of one communicator's calls, which each rank borrows for one call at a time.
//
// A rank says in its mailbox where its block is, before the call's handshake. Calls alternate
// between two places for that: a rank that writes call n + 2 has seen every peer's handshake of
// n + 1, so they have all read n.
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

  /// Before the handshake.
  void borrow();

  /// Before this rank stages anything in the first `bytes` of its block.
  void commit(size_t bytes) {
    if (bytes > block_->committed) {
      commitMore(bytes);
    }
  }

  /// After a handshake in which the ranks agreed.
  void findPeers();

  std::byte* own() const { return block_->data; }
  std::byte* of(int member) const { return blocks_[static_cast<size_t>(member)].data; }

  /// Once this rank has finished the call. The others may still be in it.
  void giveBack() { giveBack(group_.finished()); }

  /// After a failure. Nobody else gets the block until all members have left the communicator, or
  /// ever if a transport `stillUses` it.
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
