#pragma once

#include <utility>
#include <vector>

#include "shm/descriptor_socket.h"
#include "shm/shared_memory.h"

namespace allfold::detail {

/// Hands shared memory from the first rank of a host to the others.
class MemoryDistributor {
 public:
  /// `followers` are the others' addresses on the first rank, and empty on the rest.
  MemoryDistributor(DescriptorSocket socket, std::vector<uint64_t> followers, uint64_t token)
      : socket_(std::move(socket)), followers_(std::move(followers)), token_(token) {}

  /// On the first rank, creates the memory and sends it to those that can be reached. Every rank
  /// calls it, and they synchronise before take().
  void offer(size_t bytes) {
    ++token_;
    if (!followers_.empty()) {
      offered_ = createSharedMemory(bytes);
    }
    for (const uint64_t follower : followers_) {
      socket_.send(follower, token_, offered_);
    }
  }

  /// Throws if the memory did not reach this rank.
  Descriptor take() { return followers_.empty() ? socket_.receive(token_) : std::move(offered_); }

 private:
  DescriptorSocket socket_;
  std::vector<uint64_t> followers_;
  uint64_t token_;
  Descriptor offered_;
};

}  // namespace allfold::detail
