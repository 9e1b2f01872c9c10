// What the ranks do on the store alone: they agree on keys that nobody has used, and swap what the
// set-up needs under those.
#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <chrono>
#include <vector>

#include "interrupt.h"

namespace allfold::pytorch {

/// Collective. Returns an empty part of `store`, the same on all ranks, once all have come. So the
/// addresses of an earlier group are never read, whatever its size and however it ended. After
/// `timeout` it throws a Failure that names a rank that has not come. Zero waits for ever.
c10::intrusive_ptr<c10d::Store> rendezvous(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                           int size, std::chrono::milliseconds timeout);

/// The exchanges of a set-up, on a store from rendezvous(). Failures are thrown as allfold::Error.
class StoreExchange {
 public:
  StoreExchange(c10::intrusive_ptr<c10d::Store> store, int rank, int size)
      : store_(std::move(store)), rank_(rank), size_(size) {}

  /// As Network::allgather().
  void allgather(void* all, size_t bytes, std::chrono::milliseconds timeout);

  /// Between those: throws if a rank has given up, or at Ctrl-C.
  void check();

  /// Tells the other ranks that `culprit` is at fault.
  void abandon(int culprit) noexcept;

 private:
  /// Throws if the round's key has a culprit in the place of its blocks.
  std::vector<uint8_t> outcomeOf(int round);

  c10::intrusive_ptr<c10d::Store> store_;
  int rank_;
  int size_;
  int rounds_ = 0;  // That have ended here.
  uint32_t interrupts_ = interruptCount();
};

}  // namespace allfold::pytorch
