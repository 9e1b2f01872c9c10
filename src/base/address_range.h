#pragma once

#include <allfold/index.h>

#include <cstddef>
#include <cstdint>

namespace allfold::detail {

/// Reserved addresses, at which parts of a file can be mapped. Failures throw Error with
/// ErrorCode::system.
///
/// In a forked child, the addresses stay reserved and have no memory. A shared mapping would let
/// the child change its parent's data, and see it change. Touching it faults instead.
class AddressRange {
 public:
  explicit AddressRange(size_t bytes);
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;
  ~AddressRange();

  std::byte* start() const { return start_; }
  size_t size() const { return bytes_; }

  /// Replaces whatever is mapped at `part`. `flags` are those of mmap.
  void map(Slice part, int flags, int fd, uint64_t fileOffset) const;

  /// Leaves `part` reserved, without memory.
  void clear(Slice part) const noexcept;

 private:
  std::byte* start_;
  size_t bytes_;
};

}  // namespace allfold::detail
