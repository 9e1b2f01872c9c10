// Runs a communicator's calls one at a time, in an order that does not depend on timing.
//
// For PyTorch, a future's callback may run at once on the thread that adds it, or later on a thread
// of the queue. Either way, its calls take the place in the order at which it was added.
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

/// It borrows threads while it has work. They share its ownership, because a completion may drop
/// the last reference to the group.
class ALLFOLD_API CallQueue : public std::enable_shared_from_this<CallQueue> {
  /// A link of a circular list, so that joining the list cannot fail.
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
    thread,          ///< Blocks the program's signals.
    callbackThread,  ///< Leaves them alone, since the program's callbacks run on it.
    driver,          ///< There is no thread, and a Driver calls runWaiting().
  };

  explicit CallQueue(Worker worker);

  /// Whether a call ends only once the earlier ones have completed, callbacks included.
  enum class Completion : uint8_t { independent, afterEarlier };

  /// Handing a small call to the worker and back takes longer than the call. A deferred one is left
  /// for runDeferred() a while, and then the worker takes it.
  enum class Start : uint8_t { now, deferred };

  /// Waits for the earlier calls, and holds up the later ones while it lives. It allocates nothing.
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

  /// The place of one callback's calls. Later calls wait until it has run, or this is destroyed.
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
  /// calls and wait for them. Neither may throw. If this throws, nothing was posted.
  void post(std::function<void()> call, std::function<void()> complete = {},
            Completion completion = Completion::independent, Start start = Start::now);

  void runWaiting();

  /// Runs the next call on this thread, if it is deferred, and says whether it did. It does not
  /// once a call has set `done`, since the later ones may be waiting for this thread.
  bool runDeferred(const std::atomic<bool>* done = nullptr);

  /// Hands the deferred calls to the worker now.
  void startDeferred();

  /// For a call that runs elsewhere: waits for the callbacks whose calls come before it.
  void awaitCallbacks();

  /// How long one callback may hold up a call. After that, the reservations are cancelled.
  void setTimeout(std::chrono::milliseconds timeout);
  bool timedOut() const { return timedOut_.load(std::memory_order_relaxed); }

  /// For a group that has failed: from now on, nothing waits for a callback.
  void cancelReservations();

  bool isIdle();

  /// Waits until all that was posted has completed. Within a completion it returns at once.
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
  size_t freeThreads_ = 0;  // Those that are not in a completion.
  size_t unfinished_ = 0;
  size_t pollingThreads_ = 0;                                   // They look for jobs unasked.
  Clock::time_point deferredUntil_ = Clock::time_point::min();  // Of all waiting jobs.
  Clock::time_point pollUntil_ = Clock::time_point::min();
  std::chrono::milliseconds timeout_{0};
  Clock::time_point deadline_ = Clock::time_point::max();  // Of a reservation that has the turn.
  std::atomic<bool> timedOut_ = false;  // Relaxed: its readers have taken the lock since.
  bool cancelled_ = false;
  bool closed_ = false;
};

}  // namespace allfold::detail
