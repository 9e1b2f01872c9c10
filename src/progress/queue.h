// Runs a communicator's calls one at a time, in an order that does not depend on timing.
//
// In PyTorch, a future's callback may run at once on the thread that adds it, or later on a thread
// of the queue. Either way, the calls that it makes are ordered as if made when it was added.
#pragma once

#include <allfold/config.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

namespace allfold::detail {

class Workers;

/// The queue borrows threads from Workers while it has work. Those threads share ownership of the
/// queue, because a completion callback may drop the last reference to the process group.
class ALLFOLD_API CallQueue : public std::enable_shared_from_this<CallQueue> {
  /// A node of an intrusive circular list, so that queuing allocates nothing and cannot fail.
  struct Entry {
    enum class Kind : uint8_t { other, waitingJob, reservation };

    explicit Entry(Kind initial = Kind::other) : kind(initial) {}
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() = default;

    bool isLinked() const { return next != this; }
    void linkBefore(Entry& later);
    void unlink();

    Kind kind;
    Entry* previous = this;
    Entry* next = this;
  };

 public:
  enum class Worker : uint8_t {
    thread,          ///< A thread that blocks the program's signals.
    callbackThread,  ///< A thread that leaves signals alone, since it runs the program's callbacks.
    driver,          ///< There is no thread, and a Driver calls runWaiting().
  };

  explicit CallQueue(Worker worker);

  /// Whether a call ends only once the earlier ones have completed, callbacks included.
  enum class Completion : uint8_t { independent, afterEarlier };

  /// A `deferred` call waits a short while for the caller to run it with runDeferred(), and only
  /// then goes to the worker. Handing a small call to the worker and back takes longer than the
  /// call.
  enum class Start : uint8_t { now, deferred };

  /// A blocking call's place in the order. The constructor waits for the earlier calls, and later
  /// calls wait until the Turn is destroyed. It allocates nothing.
  class Turn {
   public:
    explicit Turn(CallQueue& queue, Completion completion = Completion::independent);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    CallQueue& queue_;
    Completion completion_;
    Entry entry_;
  };

  /// Holds a place in the order for the calls that one callback will make. Later calls wait until
  /// the callback has run, or the reservation is destroyed.
  class Reservation {
   public:
    explicit Reservation(std::shared_ptr<CallQueue> queue);

    void run(const std::function<void()>& callback);

   private:
    friend class CallQueue;

    struct Place {
      explicit Place(std::shared_ptr<CallQueue> owner);
      Place(const Place&) = delete;
      Place& operator=(const Place&) = delete;
      ~Place();

      std::shared_ptr<CallQueue> queue;
      Entry entry{Entry::Kind::reservation};
    };

    std::list<Place> places_;
  };

  /// Runs `call` in its turn on the worker, and then `complete`, if given, which may itself make
  /// calls and wait for them. Neither function may throw. If post() throws, nothing was queued.
  void post(std::function<void()> call, std::function<void()> complete = {},
            Completion completion = Completion::independent, Start start = Start::now);

  void runWaiting();

  /// Runs the next call on this thread if it is deferred, and returns whether it ran one. It runs
  /// nothing once `done` is set, since later calls may depend on what this thread does next.
  bool runDeferred(const std::atomic<bool>* done = nullptr);

  /// Hands the deferred calls to the worker now.
  void startDeferred();

  /// For a call that bypasses the queue: waits for the callbacks whose calls must come before it.
  void awaitCallbacks();

  /// How long one callback may hold up a call. After that, the reservations are cancelled.
  void setTimeout(std::chrono::milliseconds timeout);
  bool timedOut() const { return timedOut_.load(std::memory_order_relaxed); }

  /// Removes all reservations, and ignores later ones, so that no call of a failed group waits for
  /// a callback.
  void cancelReservations();

  bool isIdle();

  /// Waits until every posted call has completed. On a thread of any queue it returns at once.
  void drain();

  /// Lets the threads go as soon as they have nothing to do.
  void close();

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;
  struct Job;

  Entry& placeOfNextCall();
  Entry& firstReservationOrEnd();
  void remove(Entry& entry);
  void removeReservations();
  void waitBehindFirst(Lock& lock, std::condition_variable& changed);
  void awaitEarlierCompletions(Lock& lock, const Entry& entry);
  void keepOneThreadFree();
  void work();
  void runFirstJob(Lock& lock, bool onWorker = true);
  bool isDeferring() const { return deferredUntil_ != Clock::time_point::min(); }
  void endDeferral();

  Worker worker_;
  std::shared_ptr<Workers> workers_;
  std::mutex mutex_;
  std::condition_variable jobDue_;
  std::condition_variable progressed_;
  Entry order_;       // The first entry has the turn.
  Entry completing_;  // Calls that have had their turn, but have not completed.
  size_t waitingJobs_ = 0;
  size_t freeThreads_ = 0;  // Threads of this queue that are not running a completion.
  size_t unfinished_ = 0;

  /// Threads in a timed wait, which find deferred jobs without a wake-up.
  size_t pollingThreads_ = 0;

  /// When the worker takes over the deferred jobs. min() if none is deferred.
  Clock::time_point deferredUntil_ = Clock::time_point::min();

  Clock::time_point pollUntil_ = Clock::time_point::min();
  std::chrono::milliseconds timeout_{0};

  /// When the reservation at the head of the order times out.
  Clock::time_point deadline_ = Clock::time_point::max();

  /// Relaxed: it is set under mutex_, which its readers have taken since.
  std::atomic<bool> timedOut_ = false;

  bool cancelled_ = false;
  bool closed_ = false;
};

}  // namespace allfold::detail
