#pragma once

#include <allfold/index.h>

#include <algorithm>
#include <memory>
#include <new>

#include "base/bytes.h"

namespace allfold::detail {

/// Cache-line aligned memory that only grows.
class Scratch {
 public:
  /// Returns at least `bytes` of memory. The contents are lost when it has to grow.
  std::byte* reserve(size_t bytes) {
    if (bytes > capacity_) {
      memory_.reset();
      capacity_ = 0;
      // Not an aligned new: glibc's is slow, and does not reuse the block that it has just freed.
      memory_.reset(static_cast<std::byte*>(::operator new(std::max(bytes, bytes + kSlack))));
      capacity_ = bytes;
    }
    return data();
  }

  std::byte* data() const { return memory_.get() + -addressOf(memory_.get()) % kCacheLineBytes; }

  /// Gives the memory up without freeing it, because a transport may still write to it.
  void leak() {
    static_cast<void>(memory_.release());  // NOLINT(bugprone-unused-return-value)
    capacity_ = 0;
  }

 private:
  static constexpr size_t kSlack = kCacheLineBytes - __STDCPP_DEFAULT_NEW_ALIGNMENT__;
  struct Free {
    void operator()(std::byte* memory) const { ::operator delete(memory); }
  };

  std::unique_ptr<std::byte, Free> memory_;
  size_t capacity_ = 0;
};

}  // namespace allfold::detail
