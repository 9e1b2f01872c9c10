// The blocks of MPI_Gatherv, MPI_Scatterv and MPI_Alltoallv that are too long for an entry.
//
// Their sender posts where each one lies, so that its getter can read it there. Ranks that have no
// part in them can then leave the call. The engine would have all ranks meet two or three times
// more, which takes longer than the copy where they share cores.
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

  /// These two write this rank's entry. The second packs a single block first.
  void describe(const Blocks& blocks);
  void describeCopy(const Block& block, Packer& packer, detail::Scratch& copy);

  // These two are for a sender whose entry has been waited for.
  size_t bytesOf(int sender, int getter) const { return placeOf(sender, getter).bytes; }
  void read(int sender, const Block& to, Packer& packer) const;

  /// After all ranks have met: whether so few have described blocks that staging would not help.
  bool areFew(const detail::CallSignature& own) const;

  /// For all ranks, once they have read. One that has `described` blocks waits for their getters.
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
