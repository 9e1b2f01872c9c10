// What one rank of a communicator has in its host's shared memory.
#pragma once

#include <allfold/index.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "call/signature.h"

namespace allfold::detail {

/// The spacing that avoids false sharing: two cache lines, because CPUs fetch them in pairs.
inline constexpr size_t kApart = 2 * kCacheLineBytes;

/// Counters start just below 2^64, so that every job tests that they wrap correctly.
inline constexpr uint64_t kFirstCount = uint64_t{0} - 100;

constexpr bool isBefore(uint64_t count, uint64_t other) {
  return static_cast<int64_t>(count - other) < 0;
}

struct alignas(kApart) Counter {
  std::atomic<uint64_t> value;
};
static_assert(std::atomic<uint64_t>::is_always_lock_free);

/// What a rank tells the others about one call. The smallest payloads fit in the cache line that
/// the peers poll.
struct alignas(kApart) Entry {
  static constexpr size_t kInlineBytes = kApart - sizeof(uint64_t) - sizeof(CallSignature);
  static constexpr size_t kFirstLineBytes = kInlineBytes - kCacheLineBytes;

  /// The upper half of a stamp is the entry's number. Mailbox keeps the payload's position and the
  /// tag in the lower half.
  static constexpr uint64_t stampOf(uint64_t number) { return number << 32; }

  std::atomic<uint64_t> stamp;
  CallSignature signature;
  std::array<std::byte, kInlineBytes> payload;
};
static_assert(offsetof(Entry, payload) % Reduction::kMaxAlignment == 0);

/// An entry with room for a longer inline payload, which continues into `more`.
struct WideEntry {
  static constexpr size_t kInlineBytes = Entry::kInlineBytes + 4 * kKiB;

  Entry entry;
  std::array<std::byte, kInlineBytes - Entry::kInlineBytes> more;
};

/// The fields that peers read often, and that are rarely written.
struct alignas(kApart) Status {
  std::atomic<uint32_t> lease;  // Goes up when the rank leaves the communicator.

  /// The rank at fault, plus one. The first member's value applies to the whole communicator.
  std::atomic<uint32_t> culprit;

  /// A rank that LossRelay has heard of, plus one. Only the first member's is used.
  std::atomic<uint32_t> lost;

  std::atomic<uint32_t> sleepers;  // How many peers are asleep waiting for this rank.
  std::atomic<uint32_t> doorbell;  // The futex that they wait on.

  /// The file offset of the rank's staging memory. Calls alternate between the two slots; see
  /// Staging.
  std::array<std::atomic<uint64_t>, 2> staging;

  /// Only the first failure counts, since it is the cause of the rest.
  void blame(int rank) noexcept {
    uint32_t none = 0;
    // Release: see HostGroup::gone().
    culprit.compare_exchange_strong(none, static_cast<uint32_t>(rank) + 1,
                                    std::memory_order_release, std::memory_order_relaxed);
  }
};

inline constexpr size_t kMailboxBytes = 128 * kKiB;

struct MailboxMemory {
  static constexpr size_t kEntries = 128;
  static constexpr size_t kRegions = 3;
  static constexpr size_t kRegionBytes = 34 * kKiB;

  Status status;
  Counter core;        // The CPU that the rank last ran on, plus one. Written only when it changes.
  Counter heartbeat;   // Goes up while the rank is in a long wait.
  Counter finished;    // The number of the last entry that the rank has no more use for.
  Counter stages;      // Counts the stages of programs that the rank has finished.
  Counter newestPipe;  // The file offset of the last pipe made to this rank, or 0. Peers write it.

  std::array<Entry, kEntries> ring;
  std::array<WideEntry, 2> wide;  // See Mailbox::noteMeeting().

  /// Holds the payloads that do not fit their entries. Its pages are committed on first use.
  alignas(2 * kKiB) std::array<std::byte, kRegions * kRegionBytes> regions;
};
static_assert(sizeof(MailboxMemory) == kMailboxBytes);

}  // namespace allfold::detail
