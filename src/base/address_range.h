#pragma once

#include <allfold/index.h>

#include <cstddef>
#include <cstdint>

namespace allfold::detail {

/// Reserved addresses, at which parts of a file can be mapped. Failures throw Error with
/// ErrorCode::system.
///
/// A forked child has none of the memory, since through a shared mapping it could change its
/// parent's data, and would see it change.
class AddressRange {
 public:
  explicit AddressRange(size_t bytes);
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;
  ~AddressRange();

  std::byte* start() const { return start_; }
  size_t size() const { return bytes_; }

  /// Replaces whatever is mapped at `part` in one step, or else leaves it. `flags` are mmap's.
  void map(Slice part, int flags, int fd, uint64_t fileOffset);

  /// Leaves `part` reserved, without memory.
  void clear(Slice part) const noexcept;

 private:
  static void clearAllInChild();

  std::byte* start_;
  size_t bytes_;
  size_t usedBytes_ = 0;  // The end of the last part that has ever been mapped.
};

}  // namespace allfold::detail
