// The communicators of a set-up make connections of their own over Gloo, between hosts only.
#pragma once

#include <map>
#include <mutex>

#include "base/network.h"
#include "gloo/introductions.h"

namespace allfold::detail {

/// A subclass supplies the allgather that the set-up itself runs on.
class GlooNetwork : public Network {
 public:
  using Network::Network;

  /// Collective, and called from prepareForHosts(). `pieceBytes` is from measureSyncPiece(), or 0
  /// to use no sync pairs. Without sync pairs, only the first device is used.
  void useDevices(std::vector<GlooDevice> devices, size_t pieceBytes, const WaitPolicy& policy);

  /// A channel is the port of a socket that listens for introductions, or 0.
  uint32_t openChannel() final;
  void closeChannel(uint32_t channel) noexcept final { takeListener(channel); }

  std::unique_ptr<Transport> makeTransport(std::span<const Card> members, int rank,
                                           bool spansHosts) final;

 private:
  std::unique_ptr<OwnSocket> takeListener(uint32_t channel) noexcept;

  std::shared_ptr<const GlooHosts> hosts_;  // Null on one host.
  std::mutex mutex_;

  /// By port. Each is kept here until its communicator's transport takes it.
  std::map<uint32_t, std::unique_ptr<OwnSocket>> listeners_;
};

}  // namespace allfold::detail
