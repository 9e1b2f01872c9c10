#include "base/network.h"

#include "base/bruck.h"
#include "base/errors.h"
#include "base/scratch.h"

namespace allfold::detail {

// The allgather runs on a copy of `all`, because after a failure the transport may still write to
// the blocks. The copy is then leaked.
void allgatherOver(Transport& transport, void* all, size_t bytes, const WaitPolicy& policy) {
  const size_t total = static_cast<size_t>(transport.size()) * bytes;
  Scratch copy;
  std::memcpy(copy.reserve(total),
              static_cast<std::byte*>(all) + static_cast<size_t>(transport.rank()) * bytes, bytes);
  try {
    bruckAllgather(transport.rank(), transport.size(), copy.data(), bytes,
                   [&](std::span<const Message> sends, std::span<const Message> receives) {
                     transport.post(sends, receives);
                     transport.wait(policy);
                   });
  } catch (...) {
    if (!transport.abandon(transport.culpritOf(currentError()))) {
      copy.leak();
    }
    throw;
  }
  std::memcpy(all, copy.data(), total);
}

}  // namespace allfold::detail
