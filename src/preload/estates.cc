#include "preload/estates.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <mutex>

namespace allfold::preload {
namespace {

constexpr int kMostHeirlooms = 8;

std::mutex mutex;

std::atomic<bool> inheriting{true};  // Relaxed: it guards no data.

using Estates = std::array<std::optional<Estate>, size_t{2} * kMostHeirlooms>;

// Newest first, and with room for every heirloom and as many others. Never destroyed: destructors
// may still call MPI at exit.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is made at load so that no call can
// fail.
Estates& estates = *new Estates;

}  // namespace

void stopInheriting() noexcept {
  inheriting.store(false, std::memory_order_relaxed);
}

std::optional<Estate> inherit(const Group& group) {
  // The same order on every rank, whatever the order of freeing. Serial 0 wraps round to be last.
  const auto precedence = [](const Estate& estate) { return estate.serial - 1; };
  if (!inheriting.load(std::memory_order_relaxed)) {
    return std::nullopt;
  }
  const std::scoped_lock lock(mutex);
  std::optional<Estate>* best = nullptr;
  const Estate* leading = nullptr;
  for (std::optional<Estate>& estate : estates) {
    if (estate && (leading == nullptr || precedence(*estate) < precedence(*leading)) &&
        estate->group == group) {
      best = &estate;
      leading = &*estate;
    }
  }
  return best != nullptr ? std::exchange(*best, std::nullopt) : std::nullopt;
}

void bequeath(Estate estate) noexcept {
  if (!estate.heirloom && !inheriting.load(std::memory_order_relaxed)) {
    return;
  }
  const std::scoped_lock lock(mutex);
  auto& all = estates;
  auto* place = std::ranges::find_if(all, [](const auto& old) { return !old; });
  if (place == all.end()) {
    const auto isHeirloom = [](const std::optional<Estate>& old) { return old && old->heirloom; };
    place = &*std::ranges::find_if_not(all.rbegin(), all.rend(), isHeirloom);
  }
  *place = std::move(estate);
  std::rotate(all.begin(), place, place + 1);
}

uint64_t agreeOnHeirloom(Communicator& communicator, const Group& group, bool wanted) {
  // Relaxed: they guard no data.
  static std::atomic<int> heirlooms = 0;
  static std::atomic<uint64_t> serials = 0;

  const bool hasRoom = heirlooms.fetch_add(1, std::memory_order_relaxed) < kMostHeirlooms;
  uint64_t serial = 0;
  // One that reaches other jobs would keep them connected after MPI_Comm_disconnect.
  if (wanted && hasRoom && inheriting.load(std::memory_order_relaxed) && group.isWithinWorld()) {
    serial = communicator.rank() == 0 ? serials.fetch_add(1, std::memory_order_relaxed) + 1
                                      : std::numeric_limits<uint64_t>::max();
  }
  communicator.allreduce(&serial, &serial, 1, Op::min);
  heirlooms.fetch_sub(serial == 0 ? 1 : 0, std::memory_order_relaxed);
  return serial;
}

}  // namespace allfold::preload
