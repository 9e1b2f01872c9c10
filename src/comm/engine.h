// A communicator's blocking calls: checks them, routes them, and turns failures into errors.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "call/checker.h"
#include "comm/device_calls.h"
#include "comm/executor.h"
#include "comm/fusion.h"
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

  /// From any thread.
  void abort() noexcept;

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

  std::optional<Agreement> attempt(const Call& call, const Arguments& arguments);
  void perform(const Call& call);
  [[noreturn]] void raiseEverywhere(ErrorCode code, int rank, std::string_view reason);
  [[noreturn]] void fail(Error error);

  template <typename Step>
  void together(Step step);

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
  std::optional<Error> failure_;
};

}  // namespace allfold::detail
