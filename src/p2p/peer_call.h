#pragma once

#include <allfold/types.h>

#include <cstddef>

#include "progress/job.h"

namespace allfold::detail {

/// A send or a receive. The object must not be moved or destroyed until it has finished.
class PeerCall : public Outcome {
 public:
  static constexpr int kAnyPeer = -1;

  // The library's own tags. A user's are not negative.
  static constexpr int kBufferFoldTag = -1;
  static constexpr int kMonitoredBarrierTag = -2;

  struct Arguments {
    bool isSend;
    void* data;
    size_t bytes;
    DataType type;
    int peer;
    int tag;
  };

  explicit PeerCall(const Arguments& given) : arguments(given) {}

  std::byte* data() const { return static_cast<std::byte*>(arguments.data); }

  const Arguments arguments;

  // Set when a receive has finished.
  int sender = kAnyPeer;
  size_t receivedBytes = 0;
};

}  // namespace allfold::detail
