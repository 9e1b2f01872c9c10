// Reading another process's memory with process_vm_readv. Nothing ever writes that way: a rank that
// has given up on a call may have freed its buffers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace allfold::detail {

/// A process, as the others know it. Every read also fetches the token, so a number that has passed
/// to another process cannot give wrong data.
struct ProcessHandle {
  uint64_t pid = 0;  // 0 if it must not be read.
  uint64_t pidNamespace = 0;
  uint64_t tokenAddress = 0;
  uint64_t token = 0;

  /// Of this process. It is good while the result lives.
  static std::unique_ptr<ProcessHandle> make(bool readable);

  /// Whether the process of `own` can read this one.
  bool probe(const ProcessHandle& own) const;

  /// 0, or a value of errno. ESRCH means that the process or its handle has gone.
  int read(void* to, uint64_t address, size_t bytes) const;
};

}  // namespace allfold::detail
