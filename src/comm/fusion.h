// Turns a fused allreduce into ordinary ones: small buffers are packed together, and large ones go
// as they are. No result depends on its position, so the bits are those of separate calls.
#pragma once

#include <span>

#include "base/scratch.h"
#include "call/call.h"
#include "call/compression.h"
#include "reduce/copy.h"

namespace allfold::detail {

class Fusion {
 public:
  /// Calls `perform` at least once, since the first part also checks that the ranks agree.
  template <typename Perform>
  void run(const Call& whole, std::span<const Buffer> buffers, Perform perform) {
    const size_t elementSize = whole.storedSize();
    const auto reduce = [&](const void* in, void* out, size_t count) {
      Call part = whole;
      part.collective = count > 0 ? Collective::allreduce : Collective::barrier;
      part.in = static_cast<const std::byte*>(in);
      part.out = static_cast<std::byte*>(out);
      part.count = count;
      part.codec = in != bundle_.data() ? whole.codec : nullptr;
      perform(part);
    };
    const auto packedBytes = [&](const Buffer& buffer) {
      return buffer.count * elementSize < kLargeBytes ? buffer.count * elementSize : 0;
    };
    std::byte* bundle = bundle_.reserve(kBundleBytes);
    if (whole.signature.count == 0) {
      reduce(nullptr, nullptr, 0);
    }
    while (!buffers.empty()) {
      size_t taken = 0;
      size_t used = 0;
      for (; taken < buffers.size() && used + packedBytes(buffers[taken]) <= kBundleBytes;
           ++taken) {
        const Buffer& buffer = buffers[taken];
        if (buffer.count > 0 && packedBytes(buffer) == 0) {
          reduce(buffer.in, buffer.out, buffer.count);
        }
        copyBytes(bundle + used, buffer.in, packedBytes(buffer));
        used += packedBytes(buffer);
      }
      if (used > 0) {
        reduce(bundle, bundle, used / elementSize);
      }
      used = 0;
      for (const Buffer& buffer : buffers.first(taken)) {
        copyBytes(buffer.out, bundle + used, packedBytes(buffer));
        used += packedBytes(buffer);
      }
      buffers = buffers.subspan(taken);
    }
  }

  void leakBuffers() { bundle_.leak(); }

 private:
  /// Buffers of this size or more are not bundled: copying one in and out costs as much as a call.
  static constexpr size_t kLargeBytes = 64 * kKiB;

  static_assert(kLargeBytes == kLeastCompressedBytes);
  static constexpr size_t kBundleBytes = 512 * kKiB;

  Scratch bundle_;
};

}  // namespace allfold::detail
