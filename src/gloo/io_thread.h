#pragma once

#include <gloo/context.h>

namespace allfold::detail {

/// Gloo hands a write that found its peer dead to the TCP device's I/O thread, which tries again
/// without MSG_NOSIGNAL. After this call, that cannot end the process.
void blockSigpipeOnIoThread(::gloo::Context& context);

/// Gloo waits for its I/O thread's next round whenever it takes a socket away from that, as it does
/// up to twice for each new pair. An idle thread makes one every 10 ms. While this lives, it makes
/// them often. The device must outlive it.
class FrequentTicks {
 public:
  explicit FrequentTicks(::gloo::transport::Device& device);

 private:
  class Timer;
  struct Stop {
    void operator()(Timer* timer) const;
  };

  std::unique_ptr<Timer, Stop> timer_;  // Null unless the device is TCP.
};

}  // namespace allfold::detail
