// The callers' buffers that every rank of the host has mapped.
#pragma once

#include <map>
#include <memory>

#include "base/bytes.h"
#include "shm/shared_memory.h"

namespace allfold::detail {

/// The memory of one Communicator::allocate(), with a part for each member.
struct SharedAllocation {
  SharedAllocation(const Descriptor& file, size_t partBytes, size_t parts, size_t own)
      : mapping(mapSharedMemory(file, partBytes, parts, own)),
        ownPart(file.get(), own * partBytes, partBytes) {}

  Mapping mapping;
  PrivateView ownPart;  // For PeerBuffers::withdraw().
};

class SharedBuffers {
 public:
  struct Allocation {
    uint64_t id;                               // The same on all ranks.
    std::weak_ptr<SharedAllocation> lifetime;  // Once it is unmapped, its addresses may be reused.
    std::byte* base;
    size_t partBytes;

    std::byte* part(int member) const { return base + static_cast<size_t>(member) * partBytes; }
    bool holds(uint64_t offset, size_t bytes) const {
      return offset <= partBytes && bytes <= partBytes - offset;
    }
  };

  /// Collective, in that all ranks add theirs in the same order.
  void add(const std::shared_ptr<SharedAllocation>& memory, size_t partBytes, int member) {
    const Allocation added{++lastId_, memory, memory->mapping.get(), partBytes};
    const uintptr_t start = addressOf(added.part(member));
    byStart_.erase(byStart_.lower_bound(start), byStart_.lower_bound(start + partBytes));
    if (byStart_.size() > 2 * keptAtLastSweep_) {
      std::erase_if(byStart_, [](const auto& old) { return old.second.lifetime.expired(); });
      keptAtLastSweep_ = byStart_.size();
    }
    byStart_.emplace(start, added);
  }

  /// The allocation in which this rank's part holds the buffer, or null.
  const Allocation* find(const void* buffer, size_t bytes) const {
    auto found = byStart_.upper_bound(addressOf(buffer));
    if (found == byStart_.begin()) {
      return nullptr;
    }
    const auto& [start, allocation] = *--found;
    return allocation.holds(addressOf(buffer) - start, bytes) && !allocation.lifetime.expired()
               ? &allocation
               : nullptr;
  }

 private:
  std::map<uintptr_t, Allocation> byStart_;  // Of this rank's part.
  uint64_t lastId_ = 0;
  size_t keptAtLastSweep_ = 0;
};

}  // namespace allfold::detail
