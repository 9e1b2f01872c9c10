// A process group's connections and communicator, from creation to shutdown.
#pragma once

#include <allfold/communicator.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "base/transport.h"
#include "call_queue.h"
#include "collectives.h"
#include "fork_guard.h"
#include "placement.h"
#include "work.h"

namespace allfold::pytorch {

using GlooGroup = c10::intrusive_ptr<c10d::Backend>;

class Session : public std::enable_shared_from_this<Session> {
 public:
  using Milliseconds = std::chrono::milliseconds;
  using Body = std::function<void(TensorCollectives&)>;

  /// Collective.
  static std::shared_ptr<Session> open(const std::function<GlooGroup()>& connect,
                                       Milliseconds timeout);

  /// Waits for the calls of every open session, after aborting them if `abort` is set.
  static void settleAll(bool abort);

  /// These three throw once the session is closed, and in a forked child.
  GlooGroup gloo() const;
  void run(const Body& body, c10::Device device, Milliseconds timeout);
  void start(Body body, c10::Device device, Milliseconds timeout, c10::intrusive_ptr<Work> work);

  const std::string& description() const { return description_; }
  bool inForkedChild() const;
  void keepForEver() { keeper_ = weak_from_this().lock(); }
  void setTimeout(Milliseconds timeout);

  /// Ends the running call, and closes the connections. Any thread may call it.
  void abort();

  /// Lets earlier calls finish, and frees the connections, memory and threads.
  void close();

 private:
  using Clock = std::chrono::steady_clock;

  /// What may end the running call.
  struct Watch {
    uint32_t interrupts = 0;  // The count when the call was made.
    Milliseconds timeout{0};
    std::optional<Clock::time_point> waitingSince{};
  };

  void checkProcess() const;
  Watch makeWatch(Milliseconds timeout) const;
  void perform(const Body& body, const Watch& watch, const Placement& placement);
  bool wasInterrupted();

  pid_t process_ = getpid();
  std::list<detail::BorrowedSocket> sockets_;
  std::shared_ptr<Session> keeper_;
  std::string description_;
  Milliseconds longestWait_{0};          // The communicator's own timeout.
  std::atomic<Milliseconds> timeout_{};  // From setTimeout(). Relaxed: it guards no data.
  std::shared_ptr<CallQueue> queue_ = std::make_shared<CallQueue>();
  Watch watch_;

  mutable std::mutex mutex_;  // Changing the following takes both this and a turn.
  GlooGroup gloo_;
  std::optional<Communicator> communicator_;
  detail::Transport* network_ = nullptr;
};

}  // namespace allfold::pytorch
