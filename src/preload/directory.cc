#include "preload/directory.h"

#include <mutex>
#include <utility>

#include "mpi/status.h"

namespace allfold::preload {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;  // See KnownComm.

constinit thread_local FreeingScope* innermost = nullptr;

/// Probes the few cache entries in which `comm` can be. Returns the first that satisfies `wanted`,
/// or null.
template <typename Wanted>
KnownComm* findPlace(MPI_Comm comm, Wanted wanted) {
  constexpr size_t kPlaces = 4;
  for (size_t step = 0; step < kPlaces; ++step) {
    if (KnownComm& place = knownComms[(KnownComm::indexOf(comm) + step) % knownComms.size()];
        wanted(place)) {
      return &place;
    }
  }
  return nullptr;
}

KnownComm* findKnown(MPI_Comm comm) {
  return findPlace(comm, [&](KnownComm& place) { return place.handle.load(kRelaxed) == comm; });
}

void remember(MPI_Comm comm, CommState* state) {
  const auto claim = [&](KnownComm& place) {
    MPI_Comm none{};
    // Acquire: the last user of the place has cleared its state.
    return place.handle.compare_exchange_strong(none, comm, std::memory_order_acquire, kRelaxed);
  };
  if (KnownComm* place = findPlace(comm, claim)) {
    place->state.store(state, kRelaxed);
  }
}

void forget(KnownComm& place) {
  place.state.store(nullptr, kRelaxed);
  place.handle.store({}, std::memory_order_release);  // Pairs with remember().
}

int copyState(MPI_Comm /*comm*/, int /*key*/, void* /*extra*/, void* /*state*/, void* copy,
              int* copied) {
  *copied = stateOfNextDuplicate != nullptr ? 1 : 0;
  *static_cast<void**>(copy) = std::exchange(stateOfNextDuplicate, nullptr);
  return MPI_SUCCESS;
}

int endState(MPI_Comm comm, int /*key*/, void* value, void* /*extra*/) {
  if (KnownComm* place = findKnown(comm)) {
    forget(*place);
  }
  OwnedState state(static_cast<CommState*>(value));
  if (state) {
    state->drain();
    forgetHandlerOf(comm);
  }
  if (FreeingScope* scope = FreeingScope::of(comm)) {
    scope->state = std::move(state);
  }
  return MPI_SUCCESS;
}

std::mutex keyMutex;
int currentKey = MPI_KEYVAL_INVALID;

int attributeKey() {
  const std::scoped_lock lock(keyMutex);
  if (currentKey == MPI_KEYVAL_INVALID) {
    PMPI_Comm_create_keyval(copyState, endState, &currentKey, nullptr);
  }
  return currentKey;
}

// A call on an unusable communicator is left to MPI, so that the error names the program's own
// call.
bool isUsable(MPI_Comm comm) {
  return comm != MPI_COMM_NULL && comm != MPI_Comm{} && detail::mpiIsRunning();
}

}  // namespace

void forgetAttributeKey() {
  const std::scoped_lock lock(keyMutex);
  currentKey = MPI_KEYVAL_INVALID;
  std::ranges::for_each(knownComms, forget);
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
                                          : Reason::unseen;
}

void attachState(MPI_Comm comm, OwnedState state) {
  detail::checkMpi(PMPI_Comm_set_attr(comm, attributeKey(), state.get()), "MPI_Comm_set_attr");
  remember(comm, state.release());
}

// A communicator that is not served gets a null attribute, so that freeing it also clears its cache
// entry.
CommState* lookUp(MPI_Comm comm) {
  // MPI_Finalize may be deleting the attributes of MPI_COMM_SELF.
  if (comm == MPI_COMM_SELF || !isUsable(comm)) {
    return nullptr;
  }
  if (const KnownComm* known = findKnown(comm)) {
    return known->state.load(kRelaxed);
  }
  if (const FreeingScope* scope = FreeingScope::of(comm)) {
    return scope->state.get();
  }
  CommState* state = nullptr;
  int found = 0;
  PMPI_Comm_get_attr(comm, attributeKey(), static_cast<void*>(&state), &found);
  if (found == 0) {
    attachState(comm, nullptr);
    return nullptr;
  }
  if (state != nullptr) {
    state->finishDuplication(comm);
  }
  remember(comm, state);
  return state;
}

FreeingScope::FreeingScope(const MPI_Comm* comm)
    : comm_(comm != nullptr ? *comm : MPI_COMM_NULL), outer_(innermost) {
  const bool isServed = comm_ != MPI_COMM_WORLD && stateOf(comm_) != nullptr;
  innermost = this;
  if (isServed) {
    PMPI_Comm_delete_attr(comm_, attributeKey());
  }
}

FreeingScope::~FreeingScope() {
  innermost = outer_;
}

FreeingScope* FreeingScope::of(MPI_Comm comm) {
  FreeingScope* scope = innermost;
  while (scope != nullptr && scope->comm_ != comm) {
    scope = scope->outer_;
  }
  return scope;
}

}  // namespace allfold::preload
