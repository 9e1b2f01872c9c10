// The callers' buffers that every rank of the host has mapped.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/memory.h"
#include "shm/segment.h"

namespace allfold::detail {

/// Where a call's buffers lie in the rank's own part of an allocation.
struct SharedLocation {
  uint64_t allocation = 0;  // 0 for ordinary memory.
  uint64_t in = 0;
  uint64_t out = 0;
};

class SharedBuffers {
 public:
  struct Allocation {
    uint64_t id;
    std::weak_ptr<std::byte> lifetime;  // Once it is unmapped, its addresses may be reused.
    std::byte* base;
    size_t partBytes;

    std::byte* part(int member) const { return base + static_cast<size_t>(member) * partBytes; }
    bool holds(uint64_t offset, size_t bytes) const {
      return offset <= partBytes && bytes <= partBytes - offset;
    }
  };

  /// `id` is positive, and the same on all ranks.
  void add(uint64_t id, const Mapping& mapping, size_t partBytes) {
    std::erase_if(allocations_, [](const Allocation& old) { return old.lifetime.expired(); });
    allocations_.push_back({id, mapping, mapping.get(), partBytes});
  }

  /// The allocation in which `member`'s part holds both buffers, or null. Fills `location` if so.
  const Allocation* find(int member, const void* in, const void* out, size_t bytes,
                         SharedLocation& location) const {
    for (const Allocation& allocation : allocations_) {
      const uintptr_t start = addressOf(allocation.part(member));
      const SharedLocation found{allocation.id, addressOf(in) - start, addressOf(out) - start};
      if (allocation.holds(found.in, bytes) && allocation.holds(found.out, bytes) &&
          !allocation.lifetime.expired()) {
        location = found;
        return &allocation;
      }
    }
    return nullptr;
  }

 private:
  std::vector<Allocation> allocations_;
};

}  // namespace allfold::detail
