#include "device/peer_memory.h"

#include <algorithm>

namespace allfold::detail {

PeerMemory::PeerMemory(Device& device, std::vector<const std::byte*> workspaces, int rank,
                       const Perform& perform, const WaitPolicy& policy)
    : Transport(rank, static_cast<int>(workspaces.size())),
      device_(device),
      workspaces_(std::move(workspaces)),
      onHost_(perform),
      policy_(policy),
      topology_(Topology::apart(size())),
      programs_(topology_, rank, 1),
      executor_(*this, *this, policy),
      factors_(workspaces_.size()),
      told_(workspaces_.size()),
      heard_(workspaces_.size()) {}

void PeerMemory::perform(const Call& call, const DeviceBuffers& buffers,
                         const Reduction& reduction) {
  call_ = &call;
  buffers_ = &buffers;
  reduction_ = &reduction;
  factors_[static_cast<size_t>(rank())] = reduction.factor();
  const size_t elementSize = call.storedSize();
  const Reducer sizes = Reducer::copying(elementSize);  // The executor needs only the sizes.
  const auto program = programs_.get({{.collective = call.collective, .root = call.root},
                                      Access::network,
                                      elementSize,
                                      elementSize});
  // Size the segments so that the workspace holds two units for each rank, which is the most that a
  // rank keeps there, in bounce buffers or as scratch.
  executor_.prepare(call, sizes, *program,
                    Device::kWorkspaceBytes / (2 * workspaces_.size() * elementSize));
  executor_.run();
}

std::byte* PeerMemory::reserve(size_t bytes) {
  if (bytes > Device::kWorkspaceBytes) {
    throw Error(ErrorCode::system, "a segment does not fit the workspace on the GPU");
  }
  return device_.workspace();
}

void PeerMemory::read(const Call& /*call*/, void* to, Slice slice) {
  buffers_->read(to, slice);
  working_ = true;
}

void PeerMemory::write(const Call& /*call*/, Slice slice, const void* from) {
  buffers_->write(Device::kInbound, slice, from);
  working_ = true;
}

void PeerMemory::finishWork() {
  if (std::exchange(working_, false)) {
    awaitInbound(device_, policy_);
  }
}

void PeerMemory::post(std::span<const Message> sends, std::span<const Message> receives) {
  for (const Message& message : sends) {
    told_[static_cast<size_t>(message.peer)] = {
        static_cast<uint64_t>(message.data - device_.workspace()), reduction_->factor()};
  }
  finishWork();
  onHost_(call_->helper(Collective::alltoall, told_.data(), heard_.data(), sizeof(Notice)));

  for (const Message& message : receives) {
    const auto peer = static_cast<size_t>(message.peer);
    if (heard_[peer].offset > Device::kWorkspaceBytes - message.bytes) {
      throw Error(ErrorCode::remote, concat("rank ", peer, " gave an impossible offset"),
                  message.peer);
    }
    factors_[peer] = heard_[peer].factor;
    arrivals_.push_back({message, workspaces_[peer] + heard_[peer].offset});
  }
}

void PeerMemory::run(const Call& /*call*/, const Reducer& reducer, const Operands& operands) {
  const std::span<const void*> sources = operands.sources;
  void* out = operands.outs.front();
  const size_t count = operands.count;
  for (Arrival& arrival : arrivals_) {
    const auto found = std::ranges::find(sources, arrival.message.data);
    if (found != sources.end()) {
      *found = std::exchange(arrival.source, nullptr);
    }
  }
  if (operands.step.folds) {
    device_.fold(out, sources, factors_, count, *reduction_);
  } else if (out != sources.front()) {
    device_.copy(Device::kInbound, {out}, {sources.front()}, count, reducer.elementSize);
  }
  working_ = true;
}

// Copies the data that no fold has read. The barrier then tells the senders that they may reuse
// their workspaces.
void PeerMemory::endRound() {
  for (const auto& [message, source] : arrivals_) {
    if (source != nullptr) {
      device_.copy(Device::kInbound, {message.data}, {source}, message.bytes, 1);
      working_ = true;
    }
  }
  finishWork();
  onHost_(call_->helper(Collective::barrier));
  arrivals_.clear();
}

}  // namespace allfold::detail
