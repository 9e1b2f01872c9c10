#include "shm/staging.h"

#include <sys/mman.h>

namespace allfold::detail {

// Relaxed here and in findPeers(): the handshake orders the store before the peers' loads.
void Staging::borrow() {
  const OwnMailbox& mailbox = group_.ownMailbox();
  // The block may be held already: measuring the link runs programs within another call.
  if (!borrowed_) {
    block_ = &group_.arena().borrowStaging(mailbox, block_);
    borrowed_ = true;
  }
  block_->user = &mailbox;
  block_->lease = mailbox.lease;
  if (block_->data == nullptr) {
    block_->offset = group_.arena().file().addChunk();
    block_->data = group_.arena().file().at(block_->offset);
  }
  // Store the offset only if it has changed, so that its cache line stays in the peers' caches.
  if (std::atomic<uint64_t>& told = group_.own().status.staging[calls_ % 2];
      told.load(std::memory_order_relaxed) != block_->offset) {
    told.store(block_->offset, std::memory_order_relaxed);
  }
}

void Staging::findPeers() {
  blocks_.resize(static_cast<size_t>(group_.size()));
  group_.forEachPeer([&](int peer) {
    const uint64_t offset =
        group_.part(peer).status.staging[calls_ % 2].load(std::memory_order_relaxed);
    if (Block& block = blocks_[static_cast<size_t>(peer)]; block.offset != offset) {
      block = {offset, group_.arena().file().at(offset)};
    }
  });
  ++calls_;
}

void Staging::commitMore(size_t bytes) {
  const size_t added = roundUp(bytes, kPageBytes) - block_->committed;
  group_.arena().file().commitLarge(block_->offset + block_->committed, added);
  // Fault in all the pages at once. On an older kernel this fails, and they fault in on first use.
  madvise(block_->data + block_->committed, added, MADV_POPULATE_WRITE);
  block_->committed += added;
}

void Staging::abandon(bool stillUses) noexcept {
  constexpr uint64_t kNever = uint64_t{1} << 62;
  if (stillUses) {
    borrowed_ = false;
  }
  giveBack(group_.finished() + kNever);
}

}  // namespace allfold::detail
