// A context for some of another's ranks. Gloo's own ways to make one need a store, or all ranks.
#pragma once

#include <gloo/context.h>
#include <gloo/transport/address.h>
#include <gloo/transport/context.h>
#include <gloo/transport/device.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/transport.h"

namespace allfold::detail {

class SubgroupContext final : public ::gloo::Context {
 public:
  /// Makes the pairs. `members` are their ranks among `parentSize`, and `place` is this one's
  /// index.
  SubgroupContext(std::shared_ptr<::gloo::transport::Device> device, int parentSize,
                  std::span<const int> members, int place, std::chrono::milliseconds timeout)
      : Context(place, static_cast<int>(members.size())),
        members_(members.begin(), members.end()),
        own_(static_cast<size_t>(parentSize)),
        theirs_(own_.size()) {
    setTimeout(timeout);
    device_ = std::move(device);
    transportContext_ = device_->createContext(rank, size);
    transportContext_->setTimeout(timeout);
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank) {
        const std::vector<char> bytes = transportContext_->createPair(peer)->address().bytes();
        Address& address = own_[parentRankOf(peer)];
        address.length = std::min(bytes.size(), address.bytes.size());
        std::copy_n(bytes.begin(), address.length, address.bytes.begin());
      }
    }
  }

  void exchangeAddresses(const decltype(Subgroup::exchange)& alltoall) {
    alltoall(own_.data(), theirs_.data(), sizeof(Address));
  }

  /// Blocks inside Gloo.
  void connect() {
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank) {
        const auto& [length, bytes] = theirs_[parentRankOf(peer)];
        getPair(peer)->connect({bytes.data(), bytes.data() + std::min(length, bytes.size())});
      }
    }
  }

 private:
  struct Address {
    size_t length;
    std::array<char, ::gloo::transport::Address::kMaxByteSize> bytes;
  };

  size_t parentRankOf(int peer) const {
    return static_cast<size_t>(members_[static_cast<size_t>(peer)]);
  }

  std::vector<int> members_;
  std::vector<Address> own_;  // These two are by rank in the parent.
  std::vector<Address> theirs_;
};

}  // namespace allfold::detail
