#include "preload/cache.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <mutex>

namespace allfold::preload {
namespace {

constexpr int kMostCached = 8;

std::mutex cacheMutex;

std::atomic<bool> caching{true};  // Relaxed: it guards no data.

using Entries = std::array<std::optional<CacheEntry>, size_t{2} * kMostCached>;

// Newest first, and with room for every cached Communicator and as many others. Never destroyed:
// destructors may still call MPI at exit.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): made at load, so no call can fail.
Entries& entries = *new Entries;

}  // namespace

void disableCache() noexcept {
  caching.store(false, std::memory_order_relaxed);
}

std::optional<CacheEntry> takeFromCache(const Group& group) {
  // The same order on every rank, whatever the order of freeing. Serial 0 wraps round to be last.
  const auto precedence = [](const CacheEntry& entry) { return entry.serial - 1; };
  if (!caching.load(std::memory_order_relaxed)) {
    return std::nullopt;
  }
  const std::scoped_lock lock(cacheMutex);
  std::optional<CacheEntry>* best = nullptr;
  const CacheEntry* leading = nullptr;
  for (std::optional<CacheEntry>& entry : entries) {
    if (entry && (leading == nullptr || precedence(*entry) < precedence(*leading)) &&
        entry->group == group) {
      best = &entry;
      leading = &*entry;
    }
  }
  return best != nullptr ? std::exchange(*best, std::nullopt) : std::nullopt;
}

void putInCache(CacheEntry entry) noexcept {
  if (!entry.communicator && !caching.load(std::memory_order_relaxed)) {
    return;
  }
  const std::scoped_lock lock(cacheMutex);
  auto& all = entries;
  auto* place = std::ranges::find_if(all, [](const auto& old) { return !old; });
  if (place == all.end()) {
    const auto hasCommunicator = [](const std::optional<CacheEntry>& old) {
      return old && old->communicator;
    };
    place = &*std::ranges::find_if_not(all.rbegin(), all.rend(), hasCommunicator);
  }
  *place = std::move(entry);
  std::rotate(all.begin(), place, place + 1);
}

uint64_t agreeOnCaching(Communicator& communicator, const Group& group, bool wanted) {
  // Relaxed: they guard no data.
  static std::atomic<int> cached = 0;
  static std::atomic<uint64_t> serials = 0;

  const bool hasRoom = cached.fetch_add(1, std::memory_order_relaxed) < kMostCached;
  uint64_t serial = 0;
  // One that reaches other jobs would keep them connected after MPI_Comm_disconnect.
  if (wanted && hasRoom && caching.load(std::memory_order_relaxed) && group.isWithinWorld()) {
    serial = communicator.rank() == 0 ? serials.fetch_add(1, std::memory_order_relaxed) + 1
                                      : std::numeric_limits<uint64_t>::max();
  }
  communicator.allreduce(&serial, &serial, 1, Op::min);
  cached.fetch_sub(serial == 0 ? 1 : 0, std::memory_order_relaxed);
  return serial;
}

}  // namespace allfold::preload
