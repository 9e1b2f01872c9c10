// A group's sends and receives of tensors. They are not queued behind its collectives.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>

#include "operand.h"
#include "p2p/messenger.h"
#include "report.h"
#include "work.h"

namespace allfold::pytorch {

/// Thread-safe. Errors are thrown as Failure.
class PeerCalls : public std::enable_shared_from_this<PeerCalls> {
 public:
  using Milliseconds = std::chrono::milliseconds;

  /// `report` may be null.
  PeerCalls(std::shared_ptr<detail::Messenger> messenger, std::shared_ptr<detail::Report> report)
      : messenger_(std::move(messenger)), report_(std::move(report)) {}

  void setTimeout(Milliseconds timeout) { timeout_.store(timeout, std::memory_order_relaxed); }

  /// `type` is SEND, RECV or RECVANYSOURCE. RECVANYSOURCE ignores `peer`.
  c10::intrusive_ptr<c10d::Work> start(c10d::OpType type, at::TensorList tensors, int rank,
                                       int peer, int tag);

  /// Rank 0 waits for the others until `timeout`. Its error names the first missing rank, or with
  /// `namesAll` every missing rank.
  void monitoredBarrier(int rank, int size, Milliseconds timeout, bool namesAll);

  /// Waits until the started sends would reach their receivers even if this process exited.
  void flush() { messenger_->flush(policy()); }

  /// Ends the open calls with an error, and refuses later ones.
  void cancel() { messenger_->close(); }

  /// Calls flush() and then cancel().
  void close();

 private:
  friend class PeerWork;

  /// A send or receive, together with the memory that it uses.
  struct TensorCall {
    TensorCall(Operand memory, const detail::PeerCall::Arguments& arguments)
        : operand(std::move(memory)), call(arguments) {}

    Operand operand;
    detail::PeerCall call;
  };

  /// The policy for a wait that begins now: the group's timeout, and any later Ctrl-C, end the
  /// wait.
  detail::WaitPolicy policy() const;

  /// Keeps a call whose Work has been dropped, until it has ended.
  void adopt(std::list<TensorCall>& call);
  void freeEndedCalls();

  std::shared_ptr<detail::Messenger> messenger_;
  std::shared_ptr<detail::Report> report_;
  std::shared_ptr<detail::Workers> workers_ = detail::Workers::ofThisProcess();
  std::atomic<Milliseconds> timeout_{};  // Relaxed: it guards no data.
  std::mutex mutex_;
  std::list<TensorCall> adopted_;
};

}  // namespace allfold::pytorch
