// What a Communicator owns.
#pragma once

#include <memory>

#include "base/fork.h"
#include "comm/engine.h"
#include "progress/job.h"
#include "progress/queue.h"

namespace allfold {

struct Collectives::State {
  template <typename... Parts>
  explicit State(Parts&&... parts) : engine(std::forward<Parts>(parts)...) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    drain();
    if (queue) {
      queue->drain();
      queue->close();
    }
  }

  void drain() noexcept {
    if (lastJob) {
      std::exchange(lastJob, nullptr)->wait();
    }
  }

  /// Runs `prepare`, the work before a call reaches the engine. If it throws, the communicator
  /// fails, because the other ranks have gone ahead with the call.
  template <typename Prepare>
  void orFail(Prepare prepare) {
    std::optional<Error> error;
    try {
      prepare();
      return;
    } catch (...) {
      error = detail::currentError(engine.network().rank());
    }
    engine.abort(ErrorCode::system);  // Ends the earlier calls, so that the engine is free.
    drain();
    engine.fail(*error);
  }

  void run(const detail::Arguments& arguments, const detail::Stream& stream);
  Request start(const detail::Arguments& arguments, const detail::Stream& stream);

  /// Each open request holds a copy, so use_count() counts them.
  std::shared_ptr<void> requestToken = std::make_shared<char>();

  detail::Engine engine;

  /// The first asynchronous call creates `queue` and `driver`.
  std::shared_ptr<detail::CallQueue> queue;

  std::unique_ptr<detail::Driver> driver;
  std::shared_ptr<detail::Job> lastJob;
  detail::ForkGeneration forkGeneration;
};

}  // namespace allfold
