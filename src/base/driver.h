#pragma once

namespace allfold::detail {

/// Runs a communicator's asynchronous calls, for a network that allows no background thread.
class Driver {
 public:
  /// Lets the queued calls make progress. If `block` is set, it may sleep or yield.
  using Poll = void (*)(bool block);

  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  /// Tells the driver that a call has been added to the queue.
  virtual void start() noexcept = 0;

  /// Returns the function with which a Request's test() and wait() make progress. The function
  /// stays valid after the driver is destroyed.
  virtual Poll poller() const = 0;
};

}  // namespace allfold::detail
