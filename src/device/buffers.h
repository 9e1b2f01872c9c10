// The caller's buffers in a call on a GPU: plain ones, views, or a fused list taken end to end.
#pragma once

#include <algorithm>
#include <thread>

#include "base/backoff.h"
#include "base/device.h"
#include "call/call.h"

namespace allfold::detail {

class DeviceBuffers {
 public:
  DeviceBuffers(Device& device, const Call& call, std::span<const Buffer> fused)
      : device_(device), call_(call), fused_(fused) {}

  void read(void* to, Slice slice) const {
    forEachPiece(slice, [&](const Buffer& buffer, Slice piece, size_t done) {
      device_.copy(Device::kInbound, {to, nullptr, done}, {buffer.in, call_.inLayout, piece.offset},
                   piece.count, call_.storedSize());
    });
  }

  void write(Device::Queue queue, Slice slice, const void* from) const {
    forEachPiece(slice, [&](const Buffer& buffer, Slice piece, size_t done) {
      device_.copy(queue, {buffer.out, call_.outLayout, piece.offset}, {from, nullptr, done},
                   piece.count, call_.storedSize());
    });
  }

 private:
  template <typename Visit>
  void forEachPiece(Slice slice, Visit visit) const {
    if (fused_.empty()) {
      visit({call_.in, call_.out, 0}, slice, 0);
    }
    size_t start = 0;
    for (const Buffer& buffer : fused_) {
      const size_t begin = std::max(start, slice.offset);
      const size_t end = std::min(start + buffer.count, slice.offset + slice.count);
      if (begin < end) {
        visit(buffer, {begin - start, end - begin}, begin - slice.offset);
      }
      start += buffer.count;
    }
  }

  Device& device_;
  const Call& call_;
  std::span<const Buffer> fused_;
};

/// Polls the GPU rather than block in its driver, so that timeouts and abort() still work.
template <typename Done>
void awaitDevice(const WaitPolicy& policy, Done done) {
  for (Backoff backoff(policy, Backoff::kSpinsOnTransport); !done();) {
    if (!backoff.spin()) {
      std::this_thread::sleep_for(backoff.rest(Backoff::kOwnDevice));
    }
  }
}

inline void awaitInbound(Device& device, const WaitPolicy& policy) {
  device.mark(Device::kInbound, 0);
  awaitDevice(policy, [&] { return device.reached(0); });
}

}  // namespace allfold::detail
