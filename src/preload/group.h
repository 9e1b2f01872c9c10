// The processes of a communicator, in order.
#pragma once

#include <mpi.h>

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
    Group common;
    detail::checkMpi(PMPI_Group_intersection(handle_, world.handle_, &common.handle_),
                     "MPI_Group_intersection");
    return common.size() == size();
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
