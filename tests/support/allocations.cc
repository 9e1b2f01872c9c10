#include "support/allocations.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <new>

namespace allfold::test {
namespace {

thread_local size_t allocations = 0;
std::atomic<bool> armed = false;
std::atomic<bool> failsForGood = false;
std::atomic<bool> failed = false;
std::atomic<long> left = 0;
std::array<std::atomic<pid_t>, 64> spared;
std::atomic<bool (*)()> isSpared = +[] { return false; };

bool mustFail() {
  if (!armed || isSpared.load()() || std::count(spared.begin(), spared.end(), gettid()) > 0) {
    return false;
  }
  const long before = left--;
  return before == 0 || (before < 0 && failsForGood);
}

void* allocate(size_t bytes, size_t alignment) {
  ++allocations;
  void* memory = nullptr;
  if (mustFail() || posix_memalign(&memory, std::max(alignment, sizeof(void*)), bytes) != 0) {
    failed = true;
    throw std::bad_alloc();
  }
  return memory;
}

}  // namespace

size_t allocationsOfThisThread() {
  return allocations;
}

void spareOtherThreads() {
  size_t next = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (const pid_t thread = std::stoi(task.path().filename()); thread != gettid()) {
      spared.at(next++) = thread;
    }
  }
}

void spareWhile(bool (*condition)()) {
  isSpared = condition;
}

FailingAllocation::FailingAllocation(long index, bool forGood) {
  left = index;
  failsForGood = forGood;
  failed = false;
  armed = true;
}

FailingAllocation::~FailingAllocation() {
  armed = false;
}

bool FailingAllocation::happened() {
  return failed;
}

}  // namespace allfold::test

// Not inlined, or the compiler sees free() meet new.
[[gnu::noinline]] void* operator new(size_t bytes) {
  return allfold::test::allocate(bytes, alignof(std::max_align_t));
}
[[gnu::noinline]] void* operator new(size_t bytes, std::align_val_t alignment) {
  return allfold::test::allocate(bytes, static_cast<size_t>(alignment));
}
// The standard library's calls the first, but AddressSanitizer's does not.
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t&) noexcept try {
  return operator new(bytes);
} catch (const std::bad_alloc&) {
  return nullptr;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, size_t, std::align_val_t) noexcept {
  std::free(memory);
}
