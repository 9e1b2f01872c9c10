#include "preload/duplications.h"

#include <algorithm>
#include <mutex>
#include <vector>

namespace allfold::preload {
namespace {

struct Duplication {
  MPI_Comm original;
  MPI_Request request;
  MPI_Fint index;

  // The program frees the request unseen, but Open MPI then takes it out of its Fortran table.
  bool isFreed() const { return PMPI_Request_f2c(index) != request; }
};

std::mutex mutex;

std::vector<Duplication>& duplications() {
  static auto& all = *new std::vector<Duplication>;  // Destructors may still call MPI at exit.
  return all;
}

}  // namespace

void noteDuplication(MPI_Comm original, MPI_Request request) {
  const std::scoped_lock lock(mutex);
  // First, since the new request may have an old one's address and then get its index.
  std::erase_if(duplications(), [](const Duplication& old) { return old.isFreed(); });
  duplications().push_back({original, request, PMPI_Request_c2f(request)});
}

bool isBeingDuplicated(MPI_Comm comm) {
  const std::scoped_lock lock(mutex);
  return std::ranges::any_of(duplications(), [&](const Duplication& duplication) {
    int done = 1;
    if (duplication.original == comm && !duplication.isFreed()) {
      PMPI_Request_get_status(duplication.request, &done, MPI_STATUS_IGNORE);
    }
    return done == 0;
  });
}

}  // namespace allfold::preload
