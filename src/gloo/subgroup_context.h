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
  /// Makes the pairs, and exchanges their addresses.
  SubgroupContext(::gloo::Context& parent, const Subgroup& subgroup,
                  std::chrono::milliseconds timeout)
      : Context(subgroup.rank, static_cast<int>(subgroup.members.size())),
        members_(subgroup.members.begin(), subgroup.members.end()),
        theirs_(static_cast<size_t>(parent.size)) {
    setTimeout(timeout);
    device_ = parent.getDevice();
    transportContext_ = device_->createContext(rank, size);
    transportContext_->setTimeout(timeout);
    std::vector<Address> own(theirs_.size());
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank) {
        const std::vector<char> bytes = transportContext_->createPair(peer)->address().bytes();
        Address& address = own[parentRankOf(peer)];
        address.length = std::min(bytes.size(), address.bytes.size());
        std::copy_n(bytes.begin(), address.length, address.bytes.begin());
      }
    }
    subgroup.exchange(own.data(), theirs_.data(), sizeof(Address));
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
  std::vector<Address> theirs_;  // By rank in the parent.
};

}  // namespace allfold::detail
