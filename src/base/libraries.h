// Notices libraries that the program loads late, such as a GPU's driver.
#pragma once

#include <allfold/config.h>

#include <array>
#include <atomic>
#include <cstdint>

namespace allfold::detail {

/// Returns a counter that goes up whenever a library is loaded. It takes the dynamic loader's lock,
/// but makes no system call.
ALLFOLD_API uint64_t librariesLoaded() noexcept;

class LibraryWatch {
 public:
  /// Calls `search` if a library has been loaded since the last search. The check is skipped for a
  /// `buffer` that was seen recently, because a library that was loaded later cannot have allocated
  /// that buffer. This saves a small call from taking the loader's lock.
  template <typename Search>
  void update(const void* buffer, Search search) {
    const auto address = reinterpret_cast<uintptr_t>(buffer);
    std::atomic<uintptr_t>& place = buffers_[address * kScramble >> (64 - kPlaceBits)];
    // Acquire and release throughout: whoever skips the search sees what it found.
    if (place.load(std::memory_order_acquire) == address) [[likely]] {
      return;
    }
    if (const uint64_t loaded = librariesLoaded();
        loaded != searchedAt_.load(std::memory_order_acquire)) {
      search();
      searchedAt_.store(loaded, std::memory_order_release);
    }
    place.store(address, std::memory_order_release);
  }

 private:
  static constexpr uint64_t kScramble = 0x9e3779b97f4a7c15;  // 2^64 over the golden ratio.
  static constexpr int kPlaceBits = 8;

  std::array<std::atomic<uintptr_t>, size_t{1} << kPlaceBits> buffers_{};
  std::atomic<uint64_t> searchedAt_{0};
};

}  // namespace allfold::detail
