// An MPI communicator of allfold's own, on which a rank that fails tells the others.
#pragma once

#include <mpi.h>

#include <atomic>
#include <optional>

namespace allfold::detail {

class PrivateComm {
 public:
  static constexpr int kDataTag = 0;

  /// Takes ownership.
  explicit PrivateComm(MPI_Comm comm);
  PrivateComm(const PrivateComm&) = delete;
  PrivateComm& operator=(const PrivateComm&) = delete;
  ~PrivateComm();

  MPI_Comm get() const { return comm_; }

  /// Tells the other ranks whom to blame, unless a rank has done so already.
  void reportFailure(int culprit) noexcept;

  /// For a failure that the others need no telling of.
  void markFailed() noexcept { failed_.store(true); }

  /// Throws if a rank has reported a failure. It also makes MPI look at the network.
  void checkForFailure();

  /// Tells `peer` that a send to it was given up but not cancelled, so its buffer may change.
  void reportAbandonedSend(int peer, int culprit) noexcept;

  /// Throws if it finds that what has been received so far may come from such a send.
  void checkForAbandonedSend();

 private:
  void sendReport(int peer, int tag, int culprit) noexcept;
  void throwIfReported(int tag, int looks);
  std::optional<int> senderOf(int tag, int looks) const;
  bool hasUnreadMessage() const;

  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 0;
  std::atomic<bool> failed_{false};  // Sequentially consistent: it is rarely touched.
};

}  // namespace allfold::detail
