// The streams, events and memory that a communicator uses on a GPU. They are never freed, but pass
// to the context's later communicators: freeing memory waits for all the GPU's work, which may
// never end, and CUDA forbids it while another process has the memory open.
#pragma once

#include <atomic>

#include "base/device.h"
#include "context.h"
#include "handles.h"

namespace allfold::detail {

/// The member functions, and openWorkspace(), need the resources' context to be current.
class Resources {
 public:
  struct GiveBack {
    // Release: pairs with take().
    void operator()(Resources* resources) const {
      resources->taken_.store(false, std::memory_order_release);
    }
  };

  /// Destroying a lease neither allocates nor calls CUDA, and needs no context.
  using Lease = std::unique_ptr<Resources, GiveBack>;

  /// Leases unused resources of `context` whose streams are idle, or else creates some.
  /// Thread-safe.
  static Lease take(const Context& context);

  explicit Resources(const Context& context);

  cudaStream_t queue(Device::Queue queue) const { return queues_[queue].get(); }
  cudaEvent_t mark(size_t mark) const { return marks_[mark].get(); }
  bool isIdle() const;

  // See Device::pinned() and Device::workspace().
  std::byte* pinned(size_t bytes);
  std::byte* workspace();

 private:
  unsigned long long contextId_;
  std::atomic<bool> taken_{true};
  std::array<CudaStream, 2> queues_;
  std::array<CudaEvent, Device::kMarks> marks_;
  std::span<std::byte> pinned_;
  std::byte* workspace_ = nullptr;
};

/// Maps another process's workspace. Each is opened once, and never closed. Thread-safe.
const std::byte* openWorkspace(const Context& context, const Device::Handle& handle);

}  // namespace allfold::detail
