#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <new>

namespace bench::sim {

/// Zeroed virtual memory whose pages are allocated only when they are touched. It may therefore be
/// larger than the machine's memory.
class Pages {
 public:
  explicit Pages(size_t bytes)
      : bytes_(bytes + 1),
        data_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (data_ == MAP_FAILED) {
      throw std::bad_alloc();
    }
    madvise(data_, bytes_, MADV_NOHUGEPAGE);
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(data_, bytes_); }

  std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  size_t bytes_;
  void* data_;
};

}  // namespace bench::sim
