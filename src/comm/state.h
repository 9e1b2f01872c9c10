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

  /// Runs what comes before the engine has the call. The other ranks go ahead if that throws.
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

  std::shared_ptr<void> places = std::make_shared<char>();  // Each open request has a copy.
  detail::Engine engine;
  std::shared_ptr<detail::CallQueue> queue;  // These two are made by the first asynchronous call.
  std::unique_ptr<detail::Driver> driver;
  std::shared_ptr<detail::Job> lastJob;
  detail::ForkGeneration forkGeneration;
};

}  // namespace allfold
