// The threads that run calls in the background. A communicator has one only while it has work, so
// their number follows the calls that run at once, and not the communicators that exist.
#pragma once

#include <allfold/config.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>

namespace allfold::detail {

/// A thread-safe pool. Destroying it ends its idle threads.
class ALLFOLD_API Workers {
 public:
  enum class Signals : uint8_t { blocked, leftAlone };

  Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  static std::shared_ptr<Workers> ofThisProcess();

  /// Starts `task` at once, on an idle thread or a new one. Tasks are never queued: a call waits
  /// for other ranks, so making it wait for another call's thread could deadlock. If run() throws,
  /// the task does not run.
  void run(Signals signals, std::function<void()> task);

 private:
  struct Threads;

  std::array<std::shared_ptr<Threads>, 2> threads_;  // By Signals.
};

}  // namespace allfold::detail
