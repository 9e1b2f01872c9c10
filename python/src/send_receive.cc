// The backend's sends and receives, and the coalescing that batches them with other calls.
#include "backend.h"
#include "failure.h"
#include "gil.h"
#include "gloo_transport.h"
#include "joined_work.h"

namespace allfold::pytorch {

void Backend::startCoalescing() {
  coalescing_.store(true, std::memory_order_relaxed);
}

bool Backend::coalesces(const Handle& work) {
  if (!coalescing_.load(std::memory_order_relaxed)) {
    return false;
  }
  const std::scoped_lock lock(mutex_);
  coalesced_.push_back(work);
  return true;
}

Backend::Handle Backend::endCoalescing() {
  coalescing_.store(false, std::memory_order_relaxed);
  const std::scoped_lock lock(mutex_);
  return c10::make_intrusive<JoinedWork>(rank_, std::exchange(coalesced_, {}));
}

Backend::Handle Backend::startWithPeer(c10d::OpType type, Tensors& tensors, int peer, int tag) {
  const std::shared_ptr<Session> current = session();
  if (const std::shared_ptr<PeerCalls>& calls = current->peerCalls()) {
    Handle work = calls->start(type, tensors, rank_, peer, tag);
    coalesces(work);
    return work;
  }
  if (isReservedTag(tag)) {
    throw Failure(ErrorCode::invalidArgument, detail::concat("the tag ", tag, " is reserved"));
  }
  const GlooGroup gloo = current->glooOfNetwork();
  const Handle work = type == c10d::OpType::SEND   ? gloo->send(tensors, peer, tag)
                      : type == c10d::OpType::RECV ? gloo->recv(tensors, peer, tag)
                                                   : gloo->recvAnysource(tensors, tag);
  if (current->report()) {
    current->report()->addCall({type == c10d::OpType::SEND ? "send" : "recv",
                                "passed on to gloo, which is the network; not timed"},
                               bytesOf(tensors), {});
  }
  // Gloo's work can be waited for only once. So a coalesced call returns no Work of its own, as
  // with the NCCL backend.
  return coalesces(work) ? Handle() : work;
}

Backend::Handle Backend::send(Tensors& tensors, int receiver, int tag) {
  return startWithPeer(c10d::OpType::SEND, tensors, receiver, tag);
}

Backend::Handle Backend::recv(Tensors& tensors, int sender, int tag) {
  return startWithPeer(c10d::OpType::RECV, tensors, sender, tag);
}

Backend::Handle Backend::recvAnysource(Tensors& tensors, int tag) {
  return startWithPeer(c10d::OpType::RECVANYSOURCE, tensors, Error::kNoRank, tag);
}

void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool waitForAll) {
  const WithoutGil released;
  const std::shared_ptr<Session> current = session();
  if (const std::shared_ptr<PeerCalls>& calls = current->peerCalls()) {
    calls->monitoredBarrier(rank_, size_, current->timeoutFor(options.timeout), waitForAll);
  } else {
    current->glooOfNetwork()->monitoredBarrier(options, waitForAll);
  }
}

}  // namespace allfold::pytorch
