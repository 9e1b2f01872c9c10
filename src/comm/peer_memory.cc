#include "comm/peer_memory.h"

#include <algorithm>

namespace allfold::detail {

PeerMemory::PeerMemory(Device& device, std::vector<const std::byte*> workspaces,
                       const Topology& topology, int rank, Transport* host,
                       const WaitPolicy& policy)
    : Transport(rank, topology.size()),
      device_(device),
      workspaces_(std::move(workspaces)),
      host_(host),
      policy_(policy),
      executor_(topology, *this, this, *this, policy),
      factors_(workspaces_.size()),
      told_(workspaces_.size()),
      heard_(workspaces_.size()) {}

void PeerMemory::run(const Call& call, const DeviceBuffers& buffers, const Reduction& reduction) {
  buffers_ = &buffers;
  reduction_ = &reduction;
  factors_[static_cast<size_t>(rank())] = reduction.factor();
  if (size() == 1) {
    runAlone(call);
  } else {
    // The scratch is as large as the segment, or for odd element sizes at most twice that.
    const size_t elementSize = call.storedSize();
    const size_t bytes = kCacheLineBytes % elementSize == 0 ? 32 * kMiB : 16 * kMiB;
    Call elements = call;
    elements.reducer = Reducer::copying(elementSize);  // The executor needs only its sizes.
    elements.converter = nullptr;
    executor_.run(elements, elements.reducer,
                  {.segment = bytes / (elementSize * blocksIn(call.collective, size()))});
  }
}

void PeerMemory::runAlone(const Call& call) {
  const size_t step = Device::kWorkspaceBytes / call.storedSize();
  void* packed = device_.workspace();
  for (size_t done = 0; done < call.count && call.hasOutput(0); done += step) {
    const Slice slice{done, std::min(step, call.count - done)};
    read(call, packed, slice);
    if (call.collective != Collective::allgather) {
      device_.fold(packed, {&packed, 1}, factors_, slice.count, *reduction_);
    }
    write(call, slice, packed);
  }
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
  const auto notice = [](std::vector<Notice>& notices, int peer) {
    return Message{peer, reinterpret_cast<std::byte*>(notices.data() + peer), sizeof(Notice)};
  };
  for (const Message& message : sends) {
    told_[static_cast<size_t>(message.peer)] = {
        static_cast<uint64_t>(message.data - device_.workspace()), reduction_->factor()};
    sends_.push_back(notice(told_, message.peer));
  }
  for (const Message& message : receives) {
    receives_.push_back(notice(heard_, message.peer));
  }
  finishWork();
  host_->post(sends_, receives_);
  host_->wait(policy_);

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

void PeerMemory::fold(const Reducer& reducer, void* out, Form /*to*/,
                      std::span<const void*> sources, Form /*from*/, size_t count) {
  for (Arrival& arrival : arrivals_) {
    const auto found = std::ranges::find(sources, arrival.message.data);
    if (found != sources.end()) {
      *found = std::exchange(arrival.source, nullptr);
    }
  }
  if (sources.size() > 1) {
    device_.fold(out, sources, factors_, count, *reduction_);
  } else if (out != sources.front()) {
    device_.copy(Device::kInbound, {out}, {sources.front()}, count, reducer.elementSize);
  }
  working_ = true;
}

// The notices go back, to say that the data has been read.
void PeerMemory::endRound() {
  for (const auto& [message, source] : arrivals_) {
    if (source != nullptr) {
      device_.copy(Device::kInbound, {message.data}, {source}, message.bytes, 1);
      working_ = true;
    }
  }
  finishWork();
  host_->post(receives_, sends_);  // NOLINT(readability-suspicious-call-argument)
  host_->wait(policy_);
  arrivals_.clear();
  sends_.clear();
  receives_.clear();
}

}  // namespace allfold::detail
