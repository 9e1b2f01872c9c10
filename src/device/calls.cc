#include "device/calls.h"

#include <algorithm>

#include "device/probe.h"

namespace allfold::detail {

void DeviceCalls::run(Call call, const Arguments& arguments) {
  // Wait for the caller's stream on the host. allfold's own streams then never depend on it, so
  // abandon() need not wait for the caller's work.
  awaitDevice(policy_, [&] { return arguments.after->reached(); });
  if (patternOf(call.signature.collective).extra == Extra::bufferList && call.signature.count > 0) {
    call.collective = Collective::allreduce;
    call.count = call.signature.count;
  }
  if (call.count == 0) {
    perform_(call);
    return;
  }
  const DeviceBuffers buffers(*device_, call, arguments.buffers);
  const Custom* custom = Reducer::customOf(arguments.reduction);
  const bool direct = topology_.hostCount() == 1 && settings_.algorithm <= Algorithm::direct &&
                      std::cmp_less_equal(topology_.size(), Device::kMaxSources) &&
                      (custom == nullptr || custom->launch);
  if (direct && (peers_ || !triedPeers_)) {
    perform_(call.helper(Collective::barrier));  // Only checks that the ranks agree on the call.
    if (!std::exchange(triedPeers_, true)) {
      connectPeers(call);
    }
    if (peers_) {
      peers_->perform(call, buffers, arguments.reduction);
      // A rank that fails releases its workspace at once, so data read from a peer is valid only if
      // every rank reaches this barrier.
      perform_(call.helper(Collective::barrier));
      peers_->finishWork();
      return;
    }
  }
  runStaged(call, buffers, *device_, policy_, perform_);
}

// Either every rank has proved that it can read every workspace, or none uses them.
void DeviceCalls::connectPeers(const Call& call) {
  const auto size = static_cast<size_t>(topology_.size());
  const auto own = static_cast<size_t>(rank_);
  const auto gather = [&]<typename T>(std::vector<T>& all) {
    perform_(call.helper(Collective::allgather, &all[own], all.data(), sizeof(T)));
  };
  const auto everywhere = [&](auto step) {
    std::vector<uint8_t> worked(size, 1);
    try {
      step();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::system && error.code() != ErrorCode::invalidArgument) {
        throw;  // A timeout or an abort says nothing about whether IPC works.
      }
      worked[own] = 0;
      if (settings_.log) {
        logLine(concat("rank ", rank_, " stages GPU buffers through the host: ", reasonOf(error)));
      }
    }
    gather(worked);
    return std::ranges::count(worked, 0) == 0;
  };

  struct Offer {
    Device::Handle handle;
    uint64_t token;
  };
  std::vector<Offer> offers(size);
  std::vector<const std::byte*> workspaces(size);
  if (!everywhere([&] {
        if (!settings_.cudaIpc) {
          refuse("ALLFOLD_CUDA_IPC is off");
        }
        workspaces[own] = device_->workspace();
        offers[own] = {size > 1 ? device_->share() : Device::Handle{},
                       writeToken(*device_, policy_)};
      })) {
    return;
  }
  gather(offers);
  if (everywhere([&] {
        for (size_t peer = 0; peer < size; ++peer) {
          workspaces[peer] = peer == own ? workspaces[own] : device_->open(offers[peer].handle);
          if (!readsToken(*device_, workspaces[peer], offers[peer].token, policy_)) {
            throw Error(ErrorCode::system, concat("rank ", peer, "'s GPU memory reads wrong"));
          }
        }
      })) {
    peers_.emplace(*device_, std::move(workspaces), rank_, perform_, policy_);
  }
}

bool DeviceCalls::abandon() noexcept try {
  using namespace std::chrono_literals;
  // A queue holds milliseconds of work, so a GPU that takes this long may never finish.
  const auto deadline = std::chrono::steady_clock::now() + 1s;
  while (device_ && !device_->isIdle()) {
    if (std::chrono::steady_clock::now() > deadline) {
      return false;
    }
    std::this_thread::sleep_for(100us);
  }
  return true;
} catch (...) {
  return true;  // A context that has failed does no more work.
}

void DeviceCalls::leakBuffers() {
  static_cast<void>(device_.release());  // NOLINT(bugprone-unused-return-value)
}

}  // namespace allfold::detail
