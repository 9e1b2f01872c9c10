// The tests in this folder are built twice: for a real GPU, and for the simulated one.
#pragma once

#include <allfold/cuda.h>

#include "support/errors.h"
#include "support/reference.h"

namespace allfold::test {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(status));
  }
}

inline bool hasGpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

/// A stream that does not wait for the default one.
inline cudaStream_t newStream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
  return stream;
}

inline cudaStream_t stream() {
  static cudaStream_t instance = newStream();
  return instance;
}

class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!hasGpu()) {
      GTEST_SKIP() << "this machine has no GPU";
    }
  }
};

/// A copy of `values` that starts `offset` bytes into an allocation, and ends with it.
class DeviceBytes {
 public:
  explicit DeviceBytes(const Bytes& values, size_t offset = 0)
      : size_(values.size()), offset_(offset) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, std::max<size_t>(offset + size_, 1)));
    memory_.reset(static_cast<std::byte*>(memory));
    copy(memory, Bytes(offset, kFiller).data(), offset);
    copy(data(), values.data(), size_);
  }

  std::byte* data() const { return memory_.get() + offset_; }

  /// It does not wait for stream(), so it sees only what has really finished.
  Bytes peek() const {
    Bytes all(offset_ + size_);
    copy(all.data(), memory_.get(), all.size());
    const auto first = all.begin() + static_cast<ptrdiff_t>(offset_);
    EXPECT_TRUE(Bytes(all.begin(), first) == Bytes(offset_, kFiller)) << "a write before the start";
    return {first, all.end()};
  }

  Bytes read() const {
    check(cudaStreamSynchronize(stream()));
    return peek();
  }

 private:
  static constexpr std::byte kFiller{0x5a};

  static void copy(void* to, const void* from, size_t bytes) {
    if (bytes > 0) {
      cudaStream_t copies = newStream();  // In whichever context is current.
      check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, copies));
      check(cudaStreamSynchronize(copies));
      check(cudaStreamDestroy(copies));
    }
  }

  struct Free {
    void operator()(std::byte* memory) const { cudaFree(memory); }
  };
  std::unique_ptr<std::byte, Free> memory_;
  size_t size_;
  size_t offset_;
};

template <typename T>
Bytes bytesOf(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

}  // namespace allfold::test
