// The values that travel in a handshake between hosts, and their form in a message.
//
// A message has a header, the values, a label for each, and last their number. Values that will be
// folded are aligned for any element.
#pragma once

#include <vector>

#include "base/scratch.h"
#include "call/signature.h"
#include "schedule/subtrees.h"

namespace allfold::detail {

/// One rank's input, or the fold of a subtree's. In a call that scatters, it is a list of columns:
/// the blocks for the ranks of one host each.
using Parcel = SubtreeValue<std::span<const std::byte>>;

/// Memory for one call, which moves nothing that it has given out, and is kept for the next.
class CallMemory {
 public:
  /// Aligned for any element.
  std::byte* take(size_t bytes);

  void reset() { chunk_ = used_ = 0; }

  /// Because a transport may still read it.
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

/// Of a parcel that has `count` columns: column `first` and every `step`th after it.
struct Columns {
  size_t count = 1;
  size_t first = 0;
  size_t step = 1;

  void copy(std::span<const std::byte> from, std::byte* to) const;
};

std::span<std::byte> writeMessage(const Agreement& verdict, std::span<const Parcel> parcels,
                                  const Columns& columns, bool aligned, CallMemory& memory);

Agreement verdictOf(const std::byte* message);

/// Appends the message's parcels, which stay where they are. False if they do not add up to it.
bool readParcels(const std::byte* message, bool aligned, std::vector<Parcel>& parcels);

}  // namespace allfold::detail
