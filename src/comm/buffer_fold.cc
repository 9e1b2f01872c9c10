#include "comm/buffer_fold.h"

#include "p2p/messenger.h"

namespace allfold::detail {

void BufferFold::run(const Call& call, std::span<const Buffer> fused, Messenger* messenger) {
  router_.perform(call.helper(Collective::barrier));
  if (call.signature.collective == Collective::fusedAllreduce) {
    for (const Buffer& buffer : fused) {
      Call part = call;
      part.collective = Collective::allreduce;
      part.in = static_cast<const std::byte*>(buffer.in);
      part.out = static_cast<std::byte*>(buffer.out);
      part.count = buffer.count;
      fold(part, messenger);
    }
  } else {
    fold(call, messenger);
  }
  own_ = {};  // Free both buffers after each call, since they may be of any size.
  other_ = {};
}

void BufferFold::fold(const Call& call, Messenger* messenger) {
  if (call.count == 0) {
    return;
  }
  const size_t bytes = call.count * call.reducer.elementSize;
  std::byte* result = own_.reserve(bytes);
  call.read(result, {0, call.count});
  for (int width = 1; width < call.size; width *= 2) {
    for (int left = 0; left + width < call.size; left += 2 * width) {
      move(call, left + width, left, messenger);
      if (call.rank == left) {
        combine(call);
      }
    }
  }
  if (call.collective == Collective::allreduce) {
    broadcast(call, result, 0);
  } else if (call.root != 0) {
    move(call, 0, call.root, messenger);
    result = other_.data();
  }
  if (call.gets()) {
    call.write({0, call.count}, result);
  }
}

void BufferFold::move(const Call& call, int from, int to, Messenger* messenger) {
  const size_t bytes = call.count * call.reducer.elementSize;
  const bool sends = call.rank == from;
  if (messenger != nullptr && !sends && call.rank != to) {
    return;
  }
  std::byte* data = sends ? own_.data() : other_.reserve(bytes);
  if (messenger != nullptr) {
    PeerCall message({sends, data, bytes, call.type, sends ? to : from, PeerCall::kBufferFoldTag});
    messenger->run(message, policy_);
  } else {
    broadcast(call, data, from);
  }
}

void BufferFold::broadcast(const Call& call, std::byte* data, int root) {
  Call part = call.helper(Collective::broadcast, data, data, call.count);
  part.reducer = call.reducer;
  part.type = call.type;
  part.root = root;
  router_.perform(part);
}

// An exception is stored, and reported after the call. Reducer::thrown is null only for a function
// that cannot throw.
void BufferFold::combine(const Call& call) const {
  const DefaultFloatModes modes;
  try {
    call.bufferReducer->combineWholeBuffers(own_.data(), other_.data(), call.count);
  } catch (...) {
    std::exception_ptr& thrown = *call.reducer.thrown;
    thrown = thrown ? thrown : std::current_exception();
  }
}

}  // namespace allfold::detail
