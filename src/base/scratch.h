#pragma once

#include <allfold/index.h>

#include <memory>
#include <new>

#include "base/bytes.h"

namespace allfold::detail {

/// Cache-line aligned memory that only grows.
class Scratch {
 public:
  /// Growing drops the contents.
  std::byte* reserve(size_t bytes) {
    if (bytes > capacity_) {
      memory_.reset();
      capacity_ = 0;
      memory_.reset(static_cast<std::byte*>(::operator new(bytes, kAlignment)));
      capacity_ = bytes;
    }
    return memory_.get();
  }

  std::byte* data() const { return memory_.get(); }

  /// Gives the memory up without freeing it, because a transport may still write to it.
  void leak() {
    static_cast<void>(memory_.release());  // NOLINT(bugprone-unused-return-value)
    capacity_ = 0;
  }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLineBytes};
  struct Free {
    void operator()(std::byte* memory) const { ::operator delete(memory, kAlignment); }
  };

  std::unique_ptr<std::byte, Free> memory_;
  size_t capacity_ = 0;
};

}  // namespace allfold::detail
