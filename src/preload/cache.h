// The set-ups of freed communicators, for later ones with the same ranks. A program that makes and
// frees them in a loop thereby pays for one set-up, not for one each.
#pragma once

#include <allfold/communicator.h>

#include <mpi.h>

#include <optional>

#include "preload/collective_transport.h"
#include "preload/group.h"

namespace allfold::preload {

struct CacheEntry {
  Group group;
  size_t spent = 0;  // On gathers since the last set-up, in bytes.

  /// A Communicator that is cached, and what all its ranks call it; 0 without one.
  std::optional<Communicator> communicator{};
  uint64_t serial = 0;

  /// The Communicator's, if it has that kind.
  CollectiveTransport* transport = nullptr;
};

/// From the first session on, nothing is cached. MPI cannot say which session a group is from,
/// and forbids comparing those of two.
void disableCache() noexcept;

/// Takes an entry of the group's, if there is one. Local, so ranks must compare serials.
std::optional<CacheEntry> takeFromCache(const Group& group);

void putInCache(CacheEntry entry) noexcept;

/// Collective. A serial if every rank would like to cache `communicator` and can, or else 0.
/// A cached Communicator is never destroyed: MPI frees collectively, and its ranks may not meet
/// again.
uint64_t agreeOnCaching(Communicator& communicator, const Group& group, bool wanted);

}  // namespace allfold::preload
