// A contender's input and output.
#pragma once

#include <cstring>
#include <span>

#include "gpu.h"

namespace bench {

/// The same memory or not, and contiguous or rows with gaps.
struct Buffers {
  std::byte* host;
  std::byte* device;  // If set, the calls start and end there, and `host` is its mirror.
  size_t gap;         // From the input to the output.
  size_t extent;      // Of each.
  size_t rowBytes;
  size_t pitch;

  void writeInput(std::span<const std::byte> values) const {
    for (size_t row = 0; row * rowBytes < values.size(); ++row) {
      std::memcpy(host + row * pitch, &values[row * rowBytes], rowBytes);
    }
    if (device != nullptr) {
      gpu::copy(device, host, gap + extent);
    }
  }

  void spoilOutput() const { std::fill_n(host + gap, extent, std::byte{0xff}); }

  /// Closes the gaps.
  const std::byte* takeOutput(size_t bytes) const {
    std::byte* out = host + gap;
    if (device != nullptr) {
      gpu::copy(out, device + gap, extent);
    }
    for (size_t row = 1; row * rowBytes < bytes; ++row) {
      std::memmove(out + row * rowBytes, out + row * pitch, rowBytes);
    }
    return out;
  }
};

}  // namespace bench
