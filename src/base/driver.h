#pragma once

namespace allfold::detail {

/// Runs a communicator's asynchronous calls, for a network that allows no background thread.
class Driver {
 public:
  /// Lets the calls make progress. It may rest if `block` is set.
  using Poll = void (*)(bool block);

  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  /// A call has joined the queue.
  virtual void start() noexcept = 0;

  /// For the caller's tests and waits. It outlives the driver.
  virtual Poll poller() const = 0;
};

}  // namespace allfold::detail
