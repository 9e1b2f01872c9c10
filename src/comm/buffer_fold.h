// Runs an allreduce or a reduce whose reducer takes whole buffers. No rank can fold a part of one,
// so the buffers climb the tree of the one order as messages, and the result is passed on from rank
// 0.
#pragma once

#include "base/scratch.h"
#include "call/call.h"
#include "comm/router.h"

namespace allfold::detail {

class Messenger;

class BufferFold {
 public:
  BufferFold(Router& router, const WaitPolicy& policy) : router_(router), policy_(policy) {}

  /// Throws CallMismatch as Router::perform() does. `messenger` is null if the network has no
  /// pipes. Each message is then a broadcast.
  void run(const Call& call, std::span<const Buffer> fused, Messenger* messenger);

  void leakBuffers() {
    own_.leak();
    other_.leak();
  }

 private:
  void fold(const Call& call, Messenger* messenger);

  /// From the sender's own_ to the receiver's other_.
  void move(const Call& call, int from, int to, Messenger* messenger);
  void broadcast(const Call& call, std::byte* data, int root);
  void combine(const Call& call) const;

  Router& router_;
  const WaitPolicy& policy_;
  Scratch own_;
  Scratch other_;
};

}  // namespace allfold::detail
