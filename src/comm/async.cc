// Asynchronous calls are the engine's blocking calls, run in order by the queue.
#include <vector>

#include "comm/state.h"

namespace allfold {
namespace {

/// An asynchronous call. It owns copies of the shapes, counts and buffer lists that its arguments
/// point to, but not of the data.
struct QueuedCall final : detail::Job, detail::Outcome {
  /// `poller` is null if a thread runs the call.
  QueuedCall(const detail::Arguments& given, std::shared_ptr<detail::StreamMark> mark,
             detail::Driver::Poll poller)
      : poll(poller),
        arguments(given),
        buffers(given.buffers.begin(), given.buffers.end()),
        after(std::move(mark)) {
    arguments.after = after.get();
    arguments.buffers = buffers;
    if (given.inShape != nullptr) {
      arguments.inShape = &inShape.emplace(*given.inShape);
      arguments.outShape = &outShape.emplace(*given.outShape);
    }
    if (const detail::Counts* lists = given.counts) {
      inCounts.assign(lists->in.begin(), lists->in.end());
      outCounts.assign(lists->out.begin(), lists->out.end());
      counts = {inCounts, outCounts};
      arguments.counts = &counts;
    }
  }

  void run(detail::Engine& engine) noexcept {
    try {
      engine.run(arguments);
      finish(nullptr);
    } catch (...) {
      finish(std::current_exception());
    }
    wake();
  }

  bool test() noexcept override {
    if (!isDone() && poll != nullptr) {
      poll(false);
    }
    return isDone();
  }

  const Outcome& wait() noexcept override {
    while (!isDone()) {
      poll != nullptr ? poll(true) : sleep();
    }
    return *this;
  }

  detail::Driver::Poll poll;
  detail::Arguments arguments;
  std::vector<Buffer> buffers;
  std::optional<Shape> inShape;
  std::optional<Shape> outShape;
  std::vector<size_t> inCounts;
  std::vector<size_t> outCounts;
  detail::Counts counts;
  std::shared_ptr<detail::StreamMark> after;
};

}  // namespace

Request Collectives::State::start(const detail::Arguments& arguments,
                                  const detail::Stream& stream) {
  using detail::CallQueue;
  const bool full = std::cmp_greater(requestToken.use_count(), kMaxRequests);
  static_assert(kMaxRequests == 65536);
  constexpr const char* kFull = "65536 asynchronous calls are open already; wait for some first";
  orFail([&] {
    if (!queue) {
      driver = engine.network().makeDriver(engine.policy(), [this] { queue->runWaiting(); });
      queue = std::make_shared<CallQueue>(driver ? CallQueue::Worker::driver
                                                 : CallQueue::Worker::thread);
    }
    // A call over the limit is still queued, as an invalid one, so that the other ranks' matching
    // call gets the error.
    const auto job = std::make_shared<QueuedCall>(
        full ? detail::Arguments{.collective = arguments.collective, .localError = kFull}
             : arguments,
        stream.mark != nullptr && !full ? stream.mark(stream.handle) : nullptr,
        driver ? driver->poller() : nullptr);
    queue->post([this, job] { job->run(engine); });
    lastJob = job;
  });
  if (driver) {
    driver->start();
  }
  if (full) {
    detail::refuse(kFull);
  }
  return {lastJob, requestToken};
}

Request Collectives::start(const detail::Arguments& arguments) {
  return state().start(arguments, stream_);
}

Request& Request::operator=(Request&& other) noexcept {
  Request taken(std::move(other));
  job_.swap(taken.job_);
  place_.swap(taken.place_);
  return *this;
}

Request::~Request() {
  if (job_) {
    job_->wait();
  }
}

bool Request::test() {
  if (job_ && !job_->test()) {
    return false;
  }
  wait();
  return true;
}

void Request::wait() {
  if (job_) {
    const detail::Outcome& outcome = job_->wait();
    place_.reset();
    outcome.throwIfFailed();
  }
}

}  // namespace allfold
