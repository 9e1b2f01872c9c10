#include "preload/directory.h"

#include <mutex>
#include <utility>

#include "mpi/status.h"

namespace allfold::preload {
namespace {

using detail::checkMpi;

thread_local Farewell* innermost = nullptr;

int release(MPI_Comm /*comm*/, int /*key*/, void* companion, void* /*extra*/) {
  Recent::currentEra.fetch_add(1, std::memory_order_relaxed);  // See companionOf().
  DeleteCompanion()(static_cast<Companion*>(companion));
  return MPI_SUCCESS;
}

std::mutex keyMutex;
int currentKey = MPI_KEYVAL_INVALID;

// A duplicate does not inherit the companion: threads may use the two at once.
int attributeKey() {
  const std::scoped_lock lock(keyMutex);
  if (currentKey == MPI_KEYVAL_INVALID) {
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, release, &currentKey, nullptr);
  }
  return currentKey;
}

// A communicator that is not served gets a null attribute, so that its end is noticed too.
std::optional<Companion*> attachedTo(MPI_Comm comm) {
  void* companion = nullptr;
  int found = 0;
  PMPI_Comm_get_attr(comm, attributeKey(), static_cast<void*>(&companion), &found);
  return found != 0 ? std::optional(static_cast<Companion*>(companion)) : std::nullopt;
}

// Anything else is for MPI to report, in the name of the program's own call.
bool isUsable(MPI_Comm comm) {
  return comm != MPI_COMM_NULL && comm != MPI_Comm{} && detail::mpiIsRunning();
}

// A single rank has nothing to reduce.
OwnedCompanion companionIfServed(MPI_Comm comm, Purpose purpose) {
  int inter = 0;
  int size = 0;
  PMPI_Comm_test_inter(comm, &inter);
  PMPI_Comm_size(comm, &size);
  if (inter != 0 || size == 1 || size > Communicator::kMaxRanks) {
    return nullptr;
  }
  try {
    return OwnedCompanion(new Companion(comm));
  } catch (const std::exception&) {
    if (purpose != Purpose::reduction) {
      throw;
    }
    Gather::reportFailure(ProgramComm(comm));
    return OwnedCompanion(&Companion::failed());
  }
}

}  // namespace

void forgetAttributeKey() {
  const std::scoped_lock lock(keyMutex);
  currentKey = MPI_KEYVAL_INVALID;
  Recent::currentEra.fetch_add(1, std::memory_order_relaxed);  // See companionOf().
}

Companion* lookUp(MPI_Comm comm, Purpose purpose) {
  // MPI_Finalize may be deleting the attributes of MPI_COMM_SELF.
  if (comm == MPI_COMM_SELF || !isUsable(comm)) {
    return nullptr;
  }
  for (Farewell* farewell = innermost; farewell != nullptr; farewell = farewell->outer_) {
    if (farewell->comm_ == comm) {
      if (!farewell->last_) {
        farewell->last_ = companionIfServed(comm, purpose);
      }
      return farewell->last_.get();
    }
  }
  std::optional<Companion*> companion = attachedTo(comm);
  if (!companion) {
    auto made = companionIfServed(comm, purpose);
    checkMpi(PMPI_Comm_set_attr(comm, attributeKey(), made.get()), "MPI_Comm_set_attr");
    companion = made.release();
  }
  // Relaxed: see companionOf().
  if (const uint64_t era = Recent::currentEra.load(std::memory_order_relaxed); recent.era != era) {
    recent = {era, {}, 0};
  }
  recent.entries[recent.next++ % recent.entries.size()] = {comm, *companion};
  return *companion;
}

Farewell::Farewell(const MPI_Comm* comm)
    : comm_(comm != nullptr ? *comm : MPI_COMM_NULL), outer_(std::exchange(innermost, this)) {
  if (comm_ != MPI_COMM_WORLD && isUsable(comm_) && attachedTo(comm_).has_value()) {
    PMPI_Comm_delete_attr(comm_, attributeKey());
  }
}

Farewell::~Farewell() {
  innermost = outer_;
}

}  // namespace allfold::preload
