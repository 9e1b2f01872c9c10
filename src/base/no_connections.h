#pragma once

#include "base/transport.h"

namespace allfold::detail {

/// The transport of a communicator that needs no network, because it has one rank or all its ranks
/// share memory.
class NoConnections final : public Transport {
 public:
  using Transport::Transport;

  std::string_view name() const override { return "Gloo"; }
  bool test() override { return true; }
  int awaited() override { return Error::kNoRank; }
  bool abandon(int /*culprit*/) noexcept override { return true; }

  void post(std::span<const Message> /*sends*/, std::span<const Message> /*receives*/) override {
    throw Error(ErrorCode::system, "the ranks of one host have no connections to each other");
  }
};

}  // namespace allfold::detail
