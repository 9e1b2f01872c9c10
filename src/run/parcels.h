// The values that travel in a handshake between hosts, and their form in a message.
//
// A message holds a header, the values, a label for each value, and finally the count of values.
// Values that will be folded are aligned for any element.
#pragma once

#include <vector>

#include "base/scratch.h"
#include "call/signature.h"
#include "schedule/subtrees.h"

namespace allfold::detail {

/// One rank's input, or the fold of a subtree's. In a call that scatters, it is a list of columns:
/// the blocks for the ranks of one host each.
using Parcel = SubtreeValue<std::span<const std::byte>>;

/// A bump allocator for one call. Allocations never move, and reset() keeps the memory for reuse.
class CallMemory {
 public:
  /// The result is aligned for any element.
  std::byte* take(size_t bytes);

  void reset() { chunk_ = used_ = 0; }

  /// Gives up the memory without freeing it, because a transport may still read it.
  void leak();

 private:
  struct Chunk {
    Scratch memory;
    size_t bytes = 0;
  };

  std::vector<Chunk> chunks_;
  size_t chunk_ = 0;
  size_t used_ = 0;
};

/// Selects column `first` and every `step`th after it, from a parcel that has `count` columns.
struct Columns {
  size_t count = 1;
  size_t first = 0;
  size_t step = 1;

  void copy(std::span<const std::byte> from, std::byte* to) const;
};

std::span<std::byte> writeMessage(const Agreement& verdict, std::span<const Parcel> parcels,
                                  const Columns& columns, bool aligned, CallMemory& memory);

Agreement verdictOf(const std::byte* message);

/// Appends the message's parcels, which point into the message. Returns false if their lengths do
/// not add up to the message's.
bool readParcels(const std::byte* message, bool aligned, std::vector<Parcel>& parcels);

}  // namespace allfold::detail
