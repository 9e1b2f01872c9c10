// The processes of a communicator, in order.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "mpi/status.h"

namespace allfold::preload {

class Group {
 public:
  Group() = default;
  explicit Group(MPI_Comm comm) {
    detail::checkMpi(PMPI_Comm_group(comm, &handle_), "MPI_Comm_group");
  }
  Group(Group&& other) noexcept : handle_(std::exchange(other.handle_, MPI_GROUP_NULL)) {}
  Group& operator=(Group&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Group() {
    if (handle_ != MPI_GROUP_NULL && detail::mpiIsRunning()) {
      PMPI_Group_free(&handle_);
    }
  }

  MPI_Group get() const { return handle_; }

  bool operator==(const Group& other) const {
    int result = MPI_UNEQUAL;
    PMPI_Group_compare(handle_, other.handle_, &result);
    return result == MPI_IDENT;
  }

  bool isWithinWorld() const {
    const Group world(MPI_COMM_WORLD);
    if (handle_ == world.handle_) {  // As for a duplicate.
      return true;
    }
    // Not an intersection, which MPI may refuse for a session's group.
    constexpr int kStep = 64;
    std::array<int, kStep> ranks{};
    std::array<int, kStep> inWorld{};
    for (int first = 0, end = size(); first < end; first += kStep) {
      std::iota(ranks.begin(), ranks.end(), first);
      detail::checkMpi(PMPI_Group_translate_ranks(handle_, std::min(end - first, kStep),
                                                  ranks.data(), world.handle_, inWorld.data()),
                       "MPI_Group_translate_ranks");
      if (std::ranges::count(inWorld, MPI_UNDEFINED) > 0) {
        return false;
      }
    }
    return true;
  }

 private:
  int size() const {
    int count = 0;
    PMPI_Group_size(handle_, &count);
    return count;
  }

  MPI_Group handle_ = MPI_GROUP_NULL;
};

}  // namespace allfold::preload
