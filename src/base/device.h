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

/// A range of elements in device or pinned memory, starting at index `first`. If `layout` is null,
/// the elements are contiguous.
struct Operand {
  const void* data;
  const Layout* layout = nullptr;
  size_t first = 0;
};

/// One communicator's resources on a GPU. Work is added to one of two queues, and completes
/// asynchronously in that queue's order. Failures are thrown as Error. The destructor does not wait
/// for queued work, and leaves the memory for a later Device to reuse.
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

  /// Returns at least `bytes` of pinned host memory, which copies can use without blocking. The
  /// contents are lost when it has to grow.
  virtual std::byte* pinned(size_t bytes) = 0;

  /// kWorkspaceBytes of device memory.
  virtual std::byte* workspace() = 0;

  /// share() exports the workspace as a handle. In another process, open() maps the workspace that
  /// a handle names.
  virtual Handle share() = 0;
  virtual const std::byte* open(const Handle& handle) = 0;

  virtual void copy(Queue queue, const Operand& to, const Operand& from, size_t count,
                    size_t elementSize) = 0;

  /// Folds the sources of all ranks, each with its own factor, on the inbound queue.
  virtual void fold(void* out, std::span<const void* const> sources,
                    std::span<const double> factors, size_t count, const Reduction& reduction) = 0;

  /// mark() records mark number `mark` at the current end of `queue`. reached() tells whether all
  /// the work that was queued before that mark is complete.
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

  /// Creates the Device for this stream's GPU if `device` is null. Throws if the mark could not be
  /// set, or belongs to another GPU than `device`.
  virtual void attach(std::unique_ptr<Device>& device) const = 0;

  virtual bool reached() const = 0;
};

}  // namespace allfold::detail
