#pragma once

#include <mutex>
#include <set>

#include "base/pipe.h"
#include "gloo/introductions.h"
#include "gloo/notices.h"

namespace allfold::detail {

/// What one communicator has of Gloo before it makes any connection.
struct GlooTeam {
  std::shared_ptr<const GlooHosts> hosts;
  std::vector<Card> members;
  int rank;
  std::unique_ptr<OwnSocket> listener;  // For introductions. Null unless the device is TCP.
};

/// The sockets of a communicator's pipes. Thread-safe.
class PipeSockets {
 public:
  void add(const BorrowedSocket* socket);
  void remove(const BorrowedSocket* socket) noexcept;

  /// Shuts the sockets down, and any that are added later, so that the peers see this rank fail.
  void shutDown() noexcept;

 private:
  std::mutex mutex_;
  std::set<const BorrowedSocket*> sockets_;
  bool isShutDown_ = false;
};

/// Each pipe has a Gloo pair of its own, which is connected when either end first uses it. `team`,
/// `notices` and `sockets` must outlive the pipes.
std::unique_ptr<Pipes> makeGlooPipes(const GlooTeam& team, const Notices& notices,
                                     PipeSockets& sockets, std::chrono::milliseconds timeout);

}  // namespace allfold::detail
