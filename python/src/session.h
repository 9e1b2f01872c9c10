// A process group's connections and communicator, from creation to shutdown.
#pragma once

#include <allfold/communicator.h>

#include <c10/util/FunctionRef.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "collectives.h"
#include "fork_guard.h"
#include "gpu_route.h"
#include "peer_calls.h"
#include "placement.h"
#include "progress/failure.h"
#include "progress/queue.h"
#include "report.h"
#include "work.h"
#include "world_set_up.h"

namespace allfold::pytorch {

using GlooGroup = c10::intrusive_ptr<c10d::Backend>;

/// Runs a group's collectives one at a time, in the order of its CallQueue. A call "has the turn"
/// while it runs, and its "body" is the function that it runs.
///
/// A call that throws a Failure has either left the ranks in step, or failed the group. After any
/// other exception, the caller must use failCall().
class Session : public std::enable_shared_from_this<Session> {
 public:
  using Milliseconds = std::chrono::milliseconds;
  using Body = void(TensorCollectives&);

  struct CallOptions {
    c10::Device device = at::kCPU;
    Milliseconds timeout = c10d::kUnsetTimeout;
    CallQueue::Completion completion = CallQueue::Completion::independent;
    size_t bytes = 0;         // The size of the call's input or output, whichever is larger.
    std::string_view name{};  // The name in the report, which leaves out unnamed calls.
  };

  static constexpr const char* kClosed = "the process group has been destroyed";

  /// Collective: makes torch's gloo backend, with this timeout.
  using ConnectGloo = std::function<GlooGroup(Milliseconds)>;

  /// Collective. `store` comes from rendezvous(). `connectGloo` is called only when torch's gloo
  /// backend is first needed.
  static std::shared_ptr<Session> open(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                       int size, ConnectGloo connectGloo, Milliseconds timeout);

  /// As open(), for a subgroup that reuses the default group's set-up. `store` comes from `world`.
  /// Returns null on all ranks if they must use open() instead.
  static std::shared_ptr<Session> derive(const WorldSetUp& world,
                                         const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                         int size, ConnectGloo connectGloo, Milliseconds timeout);

  /// Null unless subgroups can take over this group's set-up.
  std::shared_ptr<WorldSetUp> worldSetUp() const;

  /// Makes the session of a group that will get its ranks from reconfigure(). Calls on it throw.
  static std::shared_ptr<Session> unconnected(Milliseconds timeout);

  /// Waits for the calls of every open session, after aborting them if `abort` is set.
  static void settleAll(bool abort);

  /// Torch's gloo backend, or null until a call or the network has needed it.
  GlooGroup gloo() const;

  /// run() blocks. start() queues the call, and completes `work` unless that is null. Both calls
  /// fail once the session is closed, and in a forked child, as do glooInOrder() and peerCalls().
  void run(c10::function_ref<Body> body, const CallOptions& options);
  void start(std::function<Body> body, const CallOptions& options, c10::intrusive_ptr<Work> work);

  /// Returns torch's gloo backend, for a collective that is passed on to it. To keep the order of
  /// calls, this first waits for the callbacks whose calls come earlier. The first use is
  /// collective, because it makes that backend.
  GlooGroup glooInOrder();

  /// Null if the network is torch's gloo backend, which then has the sends and receives too.
  const std::shared_ptr<PeerCalls>& peerCalls() const;
  GlooGroup glooOfNetwork() const;

  /// Called from a body, to wait for a collective of the gloo backend. If the group is aborted,
  /// this returns early, and the body's next collective throws.
  void awaitGloo(c10d::Work& work);

  /// Whether allfold takes tensors on this device. Collective, the first time that it is a GPU.
  bool takes(c10::Device device) {
    return device.is_cpu() || (device.is_cuda() && takesGpu(device));
  }

  const std::shared_ptr<CallQueue>& queue() const { return queue_; }
  const std::shared_ptr<detail::Report>& report() const { return report_; }
  uint64_t members() const { return members_; }
  const std::string& description() const { return description_; }
  bool spansHosts() const { return spansHosts_; }
  bool inForkedChild() const { return !forkGeneration_.isCurrent(); }

  /// Whether the session has been closed or aborted.
  bool hasEnded() const { return closed_.load(std::memory_order_relaxed) || failure_->isAborted(); }

  bool hasFailed() const { return failure_->code().has_value(); }

  /// Why the group has failed, or why its next call will fail. Any thread may ask, and this does
  /// not wait for a call.
  std::optional<ErrorCode> error();

  void keepForEver() { keeper_ = weak_from_this().lock(); }

  /// Sets the timeout of later calls. Zero waits for ever.
  void setTimeout(Milliseconds timeout);
  Milliseconds timeout() const { return timeout_.load(std::memory_order_relaxed); }

  /// The timeout that applies to a call whose options have the timeout `given`.
  Milliseconds timeoutFor(Milliseconds given) const { return makeWatch(given).timeout; }

  /// Ends the running call, and closes the connections. Any thread may call it.
  void abort();

  /// As abort(), for a rank that could not make a call. It allocates nothing.
  void failCall();

  /// Lets earlier calls finish, and frees the connections, memory and threads.
  void close();

 private:
  /// What can end the running call early: Ctrl-C and its timeout.
  struct Watch {
    uint32_t interrupts = 0;  // interruptCount() when the call was made.
    Milliseconds timeout{0};
  };

  Communicator& adopt(Communicator communicator);
  std::unique_ptr<detail::Transport> connectGloo();
  void closeGloo() noexcept;
  bool takesGpu(c10::Device device);
  void checkProcess() const;
  [[noreturn]] void refuseCall() const;
  void storeTimeout(Milliseconds timeout);
  Watch makeWatch(Milliseconds timeout) const;
  Placement place(c10::Device device) const;
  void perform(c10::function_ref<Body> body, const CallOptions& options, const Watch& watch,
               const Placement& placement);
  bool wasInterrupted() const;
  void stop(void (*how)(Communicator&));
  void failInTurn();

  detail::ForkGeneration forkGeneration_;
  std::atomic<bool> closed_ = false;  // Relaxed: it guards no data.
  std::list<detail::BorrowedSocket> sockets_;
  std::shared_ptr<Session> keeper_;
  std::string description_;
  std::atomic<Milliseconds> timeout_{};  // Relaxed: it guards no data.
  // The communicator's failure state, which stays readable after the communicator is destroyed.
  std::shared_ptr<const detail::FailureState> failure_ = std::make_shared<detail::FailureState>();
  std::shared_ptr<CallQueue> queue_ =
      std::make_shared<CallQueue>(CallQueue::Worker::callbackThread);
  std::shared_ptr<PeerCalls> peerCalls_;
  std::shared_ptr<detail::Report> report_;  // Null unless ALLFOLD_REPORT is on.
  uint64_t members_ = 0;
  bool spansHosts_ = false;
  GpuRoute gpuRoute_;
  Watch watch_;  // Belongs to the call that has the turn. The communicator has the same timeout.

  mutable std::mutex mutex_;  // Changing the members below takes both this mutex and the turn.
  GlooGroup gloo_;
  std::optional<Communicator> communicator_;
  std::shared_ptr<WorldSetUp> worldSetUp_;
  ConnectGloo connectGloo_;
  // A transport over gloo_, through which gloo_'s connections can be closed. The communicator owns
  // the transport if it runs on it, and otherwise ownedOverGloo_ does.
  detail::Transport* overGloo_ = nullptr;
  std::unique_ptr<detail::Transport> ownedOverGloo_;
};

}  // namespace allfold::pytorch
