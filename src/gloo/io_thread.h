#pragma once

#include <gloo/context.h>

namespace allfold::detail {

/// Blocks SIGPIPE on the I/O thread of the context's TCP device. When a write finds its peer dead,
/// Gloo retries it on that thread without MSG_NOSIGNAL, which could otherwise kill the process.
void blockSigpipeOnIoThread(::gloo::Context& context);

/// Speeds up connecting, by waking Gloo's I/O thread often for as long as this object lives. Gloo
/// waits for that thread's next loop iteration whenever it unregisters a socket, up to twice for
/// each new pair, and an idle thread iterates only every 10 ms. The device must outlive this.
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
