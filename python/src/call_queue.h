// Runs a group's calls one at a time, in the order they were made.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace allfold::pytorch {

/// Its threads share its ownership, because a completion may drop the last reference to the group.
class CallQueue : public std::enable_shared_from_this<CallQueue> {
 public:
  /// Waits for the earlier calls, and holds up the later ones while it lives.
  class Turn {
   public:
    explicit Turn(CallQueue& queue);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    CallQueue& queue_;
  };

  /// Runs `call` in its turn on another thread, and then `complete`, which may itself make calls
  /// and wait for them. Neither may throw.
  void post(std::function<void()> call, std::function<void()> complete);

  bool isIdle();

  /// Waits until all that was posted has completed. Within a completion it returns at once.
  void drain();

  /// Lets the threads end once they have nothing to do.
  void close();

 private:
  struct Job {
    uint64_t ticket;
    std::function<void()> call;
    std::function<void()> complete;
  };

  bool jobIsDue() const { return !jobs_.empty() && jobs_.front().ticket == serving_; }
  void endTurn();
  void keepOneThreadFree();
  void work();

  std::mutex mutex_;
  std::condition_variable jobDue_;
  std::condition_variable progressed_;
  std::deque<Job> jobs_;
  uint64_t issued_ = 0;
  uint64_t serving_ = 0;
  size_t unfinished_ = 0;
  size_t freeThreads_ = 0;  // Those that are not in a completion.
  bool closed_ = false;
};

}  // namespace allfold::pytorch
