#include "preload/directory.h"

#include <mutex>
#include <utility>

#include "mpi/status.h"

namespace allfold::preload {
namespace {

using detail::checkMpi;

thread_local FreeingScope* innermost = nullptr;

int release(MPI_Comm /*comm*/, int /*key*/, void* state, void* /*extra*/) {
  Recent::currentEra.fetch_add(1, std::memory_order_relaxed);  // See stateOf().
  DeleteState()(static_cast<CommState*>(state));
  return MPI_SUCCESS;
}

std::mutex keyMutex;
int currentKey = MPI_KEYVAL_INVALID;

// A duplicate does not inherit the state: threads may use the two at once.
int attributeKey() {
  const std::scoped_lock lock(keyMutex);
  if (currentKey == MPI_KEYVAL_INVALID) {
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, release, &currentKey, nullptr);
  }
  return currentKey;
}

// A communicator that is not served gets a null attribute, so that its end is noticed too.
std::optional<CommState*> attachedTo(MPI_Comm comm) {
  void* state = nullptr;
  int found = 0;
  PMPI_Comm_get_attr(comm, attributeKey(), static_cast<void*>(&state), &found);
  return found != 0 ? std::optional(static_cast<CommState*>(state)) : std::nullopt;
}

// Anything else is for MPI to report, in the name of the program's own call.
bool isUsable(MPI_Comm comm) {
  return comm != MPI_COMM_NULL && comm != MPI_Comm{} && detail::mpiIsRunning();
}

// A single rank has nothing to reduce.
OwnedState stateIfServed(MPI_Comm comm, Purpose purpose) {
  int inter = 0;
  int size = 0;
  PMPI_Comm_test_inter(comm, &inter);
  PMPI_Comm_size(comm, &size);
  if (inter != 0 || size == 1 || size > Communicator::kMaxRanks) {
    return nullptr;
  }
  try {
    return OwnedState(new CommState(comm));
  } catch (const std::exception&) {
    if (purpose == Purpose::headers) {
      Headers::reportFailure(ProgramComm(comm));
    }
    return OwnedState(&CommState::failed());
  }
}

}  // namespace

void forgetAttributeKey() {
  const std::scoped_lock lock(keyMutex);
  currentKey = MPI_KEYVAL_INVALID;
  Recent::currentEra.fetch_add(1, std::memory_order_relaxed);  // See stateOf().
}

Reason whyNotServed(MPI_Comm comm) {
  int inter = 0;
  int size = 0;
  if (!isUsable(comm) || PMPI_Comm_test_inter(comm, &inter) != MPI_SUCCESS ||
      PMPI_Comm_size(comm, &size) != MPI_SUCCESS) {
    return Reason::refused;
  }
  return inter != 0                       ? Reason::intercommunicator
         : size == 1                      ? Reason::singleRank
         : size > Communicator::kMaxRanks ? Reason::tooManyRanks
                                          : Reason::refused;
}

CommState* lookUp(MPI_Comm comm, Purpose purpose) {
  // MPI_Finalize may be deleting the attributes of MPI_COMM_SELF.
  if (comm == MPI_COMM_SELF || !isUsable(comm)) {
    return nullptr;
  }
  for (FreeingScope* scope = innermost; scope != nullptr; scope = scope->outer_) {
    if (scope->comm_ == comm) {
      if (!scope->last_) {
        scope->last_ = stateIfServed(comm, purpose);
      }
      return scope->last_.get();
    }
  }
  std::optional<CommState*> state = attachedTo(comm);
  if (!state) {
    auto made = stateIfServed(comm, purpose);
    checkMpi(PMPI_Comm_set_attr(comm, attributeKey(), made.get()), "MPI_Comm_set_attr");
    state = made.release();
  }
  // Relaxed: see stateOf().
  if (const uint64_t era = Recent::currentEra.load(std::memory_order_relaxed); recent.era != era) {
    recent = {era, {}, 0};
  }
  recent.entries[recent.next++ % recent.entries.size()] = {comm, *state};
  return *state;
}

FreeingScope::FreeingScope(const MPI_Comm* comm)
    : comm_(comm != nullptr ? *comm : MPI_COMM_NULL), outer_(std::exchange(innermost, this)) {
  if (comm_ != MPI_COMM_WORLD && isUsable(comm_) && attachedTo(comm_).has_value()) {
    PMPI_Comm_delete_attr(comm_, attributeKey());
  }
}

FreeingScope::~FreeingScope() {
  innermost = outer_;
}

}  // namespace allfold::preload
