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

  /// A send cannot be cancelled, and the caller of one that was given up may change its buffer. So
  /// a second message, a verdict, says whether the bytes were good: kSendWasGood, or else the rank
  /// at fault. Between two ranks, verdicts are received in the order in which they were sent.
  using Verdict = int16_t;
  static constexpr Verdict kSendWasGood = -1;
  void startVerdict(int peer, MPI_Request* request);
  void sendBadVerdict(int peer, int culprit) noexcept;
  void receiveVerdict(int peer, Verdict* verdict, MPI_Request* request);

  /// Throws unless the send was good.
  void checkVerdict(int peer, Verdict verdict);

  /// See Transport::announceTimeout().
  void announceTimeout() noexcept;
  bool hasAnnouncedTimeout(int peer) const noexcept;

 private:
  void sendReport(int peer, int tag, int culprit) noexcept;
  [[noreturn]] void raiseFailure(int sender, int culprit);
  std::optional<int> senderOf(int tag, int looks, int from = MPI_ANY_SOURCE) const;
  bool hasUnreadMessage() const;

  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 0;
  std::atomic<bool> failed_{false};  // Sequentially consistent: it is rarely touched.
};

}  // namespace allfold::detail
