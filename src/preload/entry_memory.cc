// MPI_Alloc_mem hands out shared buffers, on which collectives skip the staging copies.
#include <map>
#include <mutex>

#include "comm/allocate.h"
#include "preload/exports.h"

namespace allfold::preload {
namespace {

struct Allocations {
  std::mutex mutex;
  std::map<void*, detail::Mapping> buffers;
};

// Never destroyed, since a program may use its buffers in its own static destructors.
Allocations& allocations() {
  static auto& instance = *new Allocations;
  return instance;
}

/// Null if MPI should allocate instead.
void* allocateBuffer(size_t bytes) try {
  detail::Mapping buffer = detail::offerSharedBuffer(bytes);
  void* start = buffer.get();
  if (start != nullptr) {
    const std::scoped_lock lock(allocations().mutex);
    allocations().buffers.emplace(start, std::move(buffer));
  }
  return start;
} catch (const std::bad_alloc&) {
  return nullptr;
}

// Hints may ask for a kind of memory or an alignment that only MPI knows.
int allocateMemory(decltype(&PMPI_Alloc_mem) next, MPI_Aint size, MPI_Info hints, void* result) {
  void* start = size > 0 && hints == MPI_INFO_NULL && result != nullptr
                    ? allocateBuffer(static_cast<size_t>(size))
                    : nullptr;
  if (start == nullptr) {
    return next(size, hints, result);
  }
  *static_cast<void**>(result) = start;
  return MPI_SUCCESS;
}

int freeMemory(decltype(&PMPI_Free_mem) next, void* start) {
  if (const std::scoped_lock lock(allocations().mutex); allocations().buffers.erase(start) > 0) {
    return MPI_SUCCESS;
  }
  return next(start);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): MPI fixes the names.
ALLFOLD_EXPORT(Alloc_mem, 3, allocateMemory)
ALLFOLD_EXPORT(Free_mem, 1, freeMemory)
// NOLINTEND(readability-identifier-naming)

}  // namespace allfold::preload
