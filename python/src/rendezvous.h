// The first step of connecting, on the store alone: the ranks agree on keys that nobody has used.
#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <chrono>

namespace allfold::pytorch {

/// Collective. Returns an empty part of `store`, the same on all ranks, once all have come. So the
/// addresses of an earlier group are never read, whatever its size and however it ended. After
/// `timeout` it throws a Failure that names a rank that has not come. Zero waits for ever.
c10::intrusive_ptr<c10d::Store> rendezvous(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                           int size, std::chrono::milliseconds timeout);

}  // namespace allfold::pytorch
