// A communicator's blocking calls: checks them, routes them, and turns failures into errors.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "call/checker.h"
#include "comm/device_calls.h"
#include "comm/executor.h"
#include "comm/fusion.h"
#include "comm/note.h"
#include "comm/opening.h"
#include "comm/rendezvous.h"
#include "shm/host_collectives.h"
#include "shm/ring_transport.h"

namespace allfold::detail {

class Engine {
 public:
  Engine(const Connector& connect, const Options& options);

  const Transport& network() const { return network_; }
  WaitPolicy& policy() { return policy_; }
  Mode mode() const { return membership_.settings.mode; }
  std::string describe() const;

  void run(const Arguments& arguments);

  /// From any thread. The calls of this rank then throw `code`: aborted, or system if it could not
  /// make a call.
  void abort(ErrorCode code) noexcept;

  /// Ends the communicator, tells the other ranks, and throws. No call may be running.
  [[noreturn]] void fail(Error error);

  std::chrono::milliseconds setTimeout(std::chrono::milliseconds timeout);

  /// This rank's part of a new shared buffer.
  std::shared_ptr<void> allocate(size_t bytes);

 private:
  struct Host {
    Host(AttendedSegment segment, const Membership& membership, const Topology& topology,
         const WaitPolicy& policy, Transport& network);

    HostGroup group;
    RingTransport rings;
    std::optional<HostCollectives> collectives;  // If every rank is on this host.
  };

  /// An error that all ranks have reached together, and which so leaves them in step.
  using CommonError = std::optional<Error>;

  template <typename Action>
  void guard(Action action);
  template <typename Step>
  CommonError together(Step step);

  CommonError call(const Arguments& arguments);
  CommonError allocateShared(size_t bytes, Mapping& memory);
  std::optional<Agreement> attempt(const Call& call, const Arguments& arguments);
  void perform(const Call& call);
  Error fetchError(ErrorCode code, int rank, Note reason);

  WaitPolicy policy_;
  Membership membership_;
  Transport& network_;
  Topology topology_;
  std::unique_ptr<Host> host_;  // Null if this rank shares no memory.
  CallChecker checker_;
  Planner planner_;
  Opening opening_;
  HostMemory memory_;
  Executor executor_;
  Fusion fusion_;
  DeviceCalls deviceCalls_;
  uint64_t allocations_ = 0;
  std::atomic<ErrorCode> abortCode_{ErrorCode::aborted};
  std::optional<Error> failure_;
};

}  // namespace allfold::detail
