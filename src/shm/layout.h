// One rank's part of a host's shared memory. It starts as zeros.
#pragma once

#include <allfold/index.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "call/signature.h"
#include "reduce/stream.h"
#include "schedule/program_cache.h"
#include "shm/shared_memory.h"

namespace allfold::detail {

/// Two lines, because CPUs fetch them in pairs.
inline constexpr size_t kApart = 2 * kCacheLineBytes;

/// Counters start just before they wrap, so that every job shows that they survive it.
inline constexpr uint64_t kFirstCount = uint64_t{0} - 100;

constexpr bool isBefore(uint64_t count, uint64_t other) {
  return static_cast<int64_t>(count - other) < 0;
}

struct alignas(kApart) Counter {
  std::atomic<uint64_t> value;
};
static_assert(std::atomic<uint64_t>::is_always_lock_free);

/// A call's first message. The smallest payloads share the cache line that peers are polling.
struct alignas(kApart) Cell {
  static constexpr size_t kInlineBytes = kCacheLineBytes - sizeof(uint64_t) - sizeof(CallSignature);
  static constexpr size_t kPayloadBytes = 64 * kKiB;

  std::atomic<uint64_t> call;
  CallSignature signature;
  std::array<std::byte, kInlineBytes + kPayloadBytes> payload;
};

static_assert(offsetof(Cell, payload) % Reduction::kMaxAlignment == 0);

/// What a rank tells the others about a call in its eager ring.
struct EagerLabel {
  /// Where the rank's data is. If it is not in the entry, the later a value, the worse.
  enum Data : uint8_t { inEntry, inBuffer, inGpuBuffer, inDerivedType, invalid };

  /// No buffer has more, so only the count of a call that is not valid is cut.
  void setBytes(uint64_t count) { bytes = count & ((uint64_t{1} << 48) - 1); }

  uint64_t bytes : 48 = 0;
  uint64_t history : 16 = 0;  // See HostGroup::addToHistory().
  uint32_t reduction = 0;
  uint16_t root = 0;
  Collective collective{};
  Data data = inEntry;
};

struct alignas(kCacheLineBytes) EagerEntry {
  static constexpr uint32_t kInline = UINT32_MAX;

  std::atomic<uint64_t> call;
  EagerLabel label;
  uint32_t place;  // Of the payload in the regions, or kInline.
  uint32_t end;    // Of the last payload there, which is where the next one is likely to start.
  alignas(Reduction::kMaxAlignment) std::array<std::byte, 32> payload;
};
static_assert(sizeof(EagerEntry) == kCacheLineBytes);

struct EagerPart {
  static constexpr size_t kEntries = 512;
  static constexpr size_t kRegions = 6;
  static constexpr size_t kRegionBytes = 17 * kKiB;

  alignas(kApart) std::array<EagerEntry, kEntries> entries;
  std::array<std::byte, kRegions * kRegionBytes> regions;
};

/// Read often and written rarely. The first rank's serves the whole group.
struct alignas(kApart) Board {
  std::atomic<uint32_t> sleepers;
  std::atomic<uint32_t> doorbell;    // The futex that sleepers wait on.
  std::atomic<uint32_t> failedRank;  // Plus one.
  std::atomic<bool> hasFastStringStores;

  /// Only the first failure counts, since it is the cause of the rest.
  void markFailed(int rank) noexcept {
    uint32_t none = 0;
    // Release: see HostGroup::gone().
    failedRank.compare_exchange_strong(none, static_cast<uint32_t>(rank) + 1,
                                       std::memory_order_release, std::memory_order_relaxed);
  }
};

enum Departure : uint8_t { kPresent, kDestroyed, kDied };

struct HostPart {
  Board board;
  Counter left;       // A Departure.
  Counter core;       // Where the rank last ran, plus one. Written only when it changes.
  Counter heartbeat;  // Goes up while the rank is in a long wait.
  Counter finished;   // Calls. Peers read it once the rank has left, or their ring is full.

  /// Calls alternate between the two. A rank that writes call n + 2 has seen every peer's n + 1,
  /// so they have all finished reading n.
  std::array<Cell, 2> cells;

  Counter stages;  // Of programs, that the rank has finished.

  EagerPart eager;

  /// Segments take them in turn.
  alignas(4096) std::array<std::array<std::byte, kSlotBytes>, kSlots> slots;

  /// Before the ranks' last exchange of set-up, which orders these relaxed stores.
  void startCounters() {
    board.hasFastStringStores.store(hasFastStringStores(), std::memory_order_relaxed);
    for (auto* counter : {&finished.value, &cells[0].call, &cells[1].call, &stages.value}) {
      counter->store(kFirstCount, std::memory_order_relaxed);
    }
  }
};

/// From one part to the next.
inline constexpr size_t kHostPartBytes = roundUp(sizeof(HostPart), kPageBytes);
static_assert(kHostPartBytes <= 3 * kMiB);

inline HostPart& hostPartOf(std::byte* memory, size_t place) {
  return *reinterpret_cast<HostPart*>(memory + place * kHostPartBytes);
}

}  // namespace allfold::detail
