// The blocks of MPI_Gatherv, MPI_Scatterv and MPI_Alltoallv that are too long for a mailbox entry.
//
// The sender posts each block's address, so that the receiver can read it from the sender's buffer.
// Ranks that neither send nor receive such a block can then leave the call. allfold's ordinary
// collective would synchronise all ranks two or three more times, which takes longer than the copy
// when ranks share cores.
#pragma once

#include "base/scratch.h"
#include "preload/blocks.h"
#include "run/host_level.h"

namespace allfold::preload {

class LongBlocks {
 public:
  /// With `scatters`, a sender has a block for each rank.
  LongBlocks(detail::HostLevel& host, bool scatters) : host_(host), scatters_(scatters) {}

  /// Whether other ranks can read the blocks where they are.
  bool areReadable(const Blocks& blocks) const;

  /// describe() writes the blocks' addresses and sizes into this rank's entry. describeCopy() packs
  /// a single block into `copy`, and describes that.
  void describe(const Blocks& blocks);
  void describeCopy(const Block& block, Packer& packer, detail::Scratch& copy);

  // bytesOf() and read() may be used only after waiting for the sender's entry.
  size_t bytesOf(int sender, int getter) const { return placeOf(sender, getter).bytes; }
  void read(int sender, const Block& to, Packer& packer) const;

  /// Whether so few ranks have long blocks that staging would not help. Call it after meetAll().
  bool areFew(const detail::CallSignature& own) const;

  /// Every rank calls this once it has read its blocks. A sender passes its `described` blocks, and
  /// waits until their receivers have read them.
  void conclude(const detail::CallSignature& own, const Blocks* described);

 private:
  struct Place {
    const std::byte* data;
    size_t bytes;
  };

  size_t count() const { return static_cast<size_t>(scatters_ ? host_.group.size() : 1); }
  Place placeOf(int sender, int getter) const;

  detail::HostLevel& host_;
  bool scatters_;
};

}  // namespace allfold::preload
