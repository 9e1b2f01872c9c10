// Runs an allreduce or a reduce whose reducer takes only whole buffers, so that the work cannot be
// split between ranks. The buffers are sent up the fixed reduction tree (the "one order" of
// docs/numerics.md), and rank 0 passes the result on.
#pragma once

#include "base/scratch.h"
#include "call/call.h"
#include "comm/router.h"

namespace allfold::detail {

class Messenger;

class BufferFold {
 public:
  BufferFold(Router& router, const WaitPolicy& policy) : router_(router), policy_(policy) {}

  /// Throws CallMismatch as Router::perform() does. `messenger` is null if the network cannot send
  /// and receive. Each transfer is then done as a broadcast.
  void run(const Call& call, std::span<const Buffer> fused, Messenger* messenger);

  void leakBuffers() {
    own_.leak();
    other_.leak();
  }

 private:
  void fold(const Call& call, Messenger* messenger);

  /// Transfers own_ of rank `from` into other_ of rank `to`.
  void move(const Call& call, int from, int to, Messenger* messenger);
  void broadcast(const Call& call, std::byte* data, int root);
  void combine(const Call& call) const;

  Router& router_;
  const WaitPolicy& policy_;
  Scratch own_;
  Scratch other_;
};

}  // namespace allfold::detail
