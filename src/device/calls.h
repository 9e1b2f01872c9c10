// A communicator's calls on GPU buffers: through the peers' memory where all ranks can, and
// otherwise through the host.
#pragma once

#include <memory>
#include <optional>

#include "base/settings.h"
#include "device/peer_memory.h"
#include "device/staging.h"

namespace allfold::detail {

class DeviceCalls {
 public:
  /// `perform` runs a call on host memory.
  DeviceCalls(const Topology& topology, int rank, const Settings& settings,
              const WaitPolicy& policy, Perform perform)
      : topology_(topology),
        rank_(rank),
        settings_(settings),
        policy_(policy),
        perform_(std::move(perform)) {}

  /// Returns the GPU of the call. Throws if there is none, or if earlier calls used a different
  /// one.
  const Device& attach(const StreamMark& mark) {
    mark.attach(device_);
    return *device_;
  }

  /// Runs the call. Its output is complete when run() returns.
  void run(Call call, const Arguments& arguments);

  /// After a failure, waits briefly for the GPU to go idle. Returns false if the GPU may still use
  /// the call's buffers.
  bool abandon() noexcept;

  void leakBuffers();

 private:
  void connectPeers(const Call& call);

  const Topology& topology_;
  int rank_;
  const Settings& settings_;
  const WaitPolicy& policy_;
  Perform perform_;
  std::unique_ptr<Device> device_;
  bool triedPeers_ = false;
  std::optional<PeerMemory> peers_;
};

}  // namespace allfold::detail
