// What collectives need from a GPU. The CUDA library supplies it.
#pragma once

#include <allfold/index.h>
#include <allfold/types.h>

#include <array>
#include <cstddef>
#include <memory>
#include <span>

#include "base/bytes.h"

namespace allfold::detail {

class Layout;

/// Elements in device or pinned memory, from number `first` on. Without a layout they are adjacent.
struct Operand {
  const void* data;
  const Layout* layout = nullptr;
  size_t first = 0;
};

/// One communicator's share of a GPU. Work joins a queue and completes later, in that queue's
/// order. Failures are thrown as Error. Destroying it waits for nothing, and its memory goes to a
/// later one.
class ALLFOLD_API Device {
 public:
  enum Queue : uint8_t { kInbound, kOutbound };
  using Handle = std::array<std::byte, 64>;

  static constexpr size_t kMarks = 6;
  static constexpr size_t kMaxSources = 64;
  static constexpr size_t kWorkspaceBytes = 65 * kMiB;

  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  /// Throws unless this GPU can use the memory as its own.
  virtual void checkPointer(const void* pointer, const char* role) const = 0;

  /// Host memory that copies can use without blocking. Growing drops the contents.
  virtual std::byte* pinned(size_t bytes) = 0;

  /// kWorkspaceBytes of device memory.
  virtual std::byte* workspace() = 0;

  /// A name for the workspace, and the same memory in the process that is given the name.
  virtual Handle share() = 0;
  virtual const std::byte* open(const Handle& handle) = 0;

  virtual void copy(Queue queue, const Operand& to, const Operand& from, size_t count,
                    size_t elementSize) = 0;

  /// Folds the sources of all ranks, each with its own factor, on the inbound queue.
  virtual void fold(void* out, std::span<const void* const> sources,
                    std::span<const double> factors, size_t count, const Reduction& reduction) = 0;

  /// A mark is reached when the work that was in the queue before it is complete.
  virtual void mark(Queue queue, size_t mark) = 0;
  virtual bool reached(size_t mark) = 0;

  /// Whether both queues have finished their work.
  virtual bool isIdle() = 0;
};

/// The place in the caller's stream at which a call was made.
class ALLFOLD_API StreamMark {
 public:
  StreamMark() = default;
  StreamMark(const StreamMark&) = delete;
  StreamMark& operator=(const StreamMark&) = delete;
  virtual ~StreamMark() = default;

  /// Fills an empty `device`. Throws if the mark could not be set, or belongs to another GPU.
  virtual void attach(std::unique_ptr<Device>& device) const = 0;

  virtual bool reached() const = 0;
};

}  // namespace allfold::detail
