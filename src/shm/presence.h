// Tells whether the processes that share a segment are alive, in whatever PID namespace.
//
// Each holds a POSIX lock on one byte of the segment's file. The kernel drops it however the
// process ends, and a forked child does not inherit it.
#pragma once

#include "shm/segment.h"

namespace allfold::detail {

class AttendedSegment {
 public:
  /// As mapSegment(), and takes the lock of part `own`. Ranks in one process get the same mapping.
  AttendedSegment(Descriptor segment, size_t partBytes, size_t parts, size_t own);

  std::byte* data() const { return data_; }

  bool isAttended(size_t part) const;

 private:
  struct File;

  std::shared_ptr<File> file_;
  std::byte* data_;
  int fd_;
};

}  // namespace allfold::detail
