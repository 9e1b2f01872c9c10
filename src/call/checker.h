// Turns the caller's arguments into a Call.
#pragma once

#include <exception>
#include <optional>
#include <vector>

#include "base/device.h"
#include "call/call.h"
#include "call/compression.h"

namespace allfold::detail {

class CallChecker {
 public:
  CallChecker(int rank, int size, Compression compression)
      : rank_(rank), size_(size), compression_{compression} {}

  /// Throws Error for arguments that are not valid. The returned Call is valid until the next
  /// check(). The buffers must be on `device`, or on the host if `device` is null.
  const Call& check(const Arguments& arguments, const Device* device);

  /// The compression settings that later calls will use.
  CallCompression& compression() { return compression_; }

  /// The per-rank counts of the last call.
  VariableCounts& counts() { return counts_; }

  /// Returns and clears the exception that the last call's custom reducer threw, if any.
  std::exception_ptr takeThrown() { return std::exchange(thrown_, nullptr); }

 private:
  struct Extent {
    uintptr_t begin;
    uintptr_t end;
    bool written;
  };

  void checkKind(const Arguments& arguments);
  void chooseReducer(const Reduction& reduction, Call& call);
  void chooseCodec(const Arguments& arguments, Call& call) const;
  void checkPlace(const void* in, size_t inBytes, const void* out, size_t outBytes) const;
  void checkCounts(const Counts& counts, Call& call);
  void checkBuffers(Call& call) const;
  void checkViews(const Arguments& arguments, Call& call);
  void checkFused(std::span<const Buffer> buffers, Call& call);

  int rank_;
  int size_;
  CallCompression compression_;
  const Device* device_ = nullptr;
  Call call_;
  std::optional<Reduction> reduction_;  // Set if call_'s reducer may serve the next call.
  std::vector<Extent> extents_;
  std::optional<Layout> input_;
  std::optional<Layout> output_;
  VariableCounts counts_;
  Reducer converter_;
  std::exception_ptr thrown_;
};

}  // namespace allfold::detail
