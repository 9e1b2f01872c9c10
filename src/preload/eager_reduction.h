// Reductions whose inputs travel in the eager ring.
#pragma once

#include <allfold/reduce.h>

#include "preload/eager_call.h"
#include "preload/operations.h"
#include "preload/reduction_call.h"

namespace allfold::preload {

/// Each getter folds all inputs alone, so with many ranks the engine is soon the faster.
inline bool packsInRing(const ProgramComm& comm, size_t bytes) {
  return bytes <= 4 * detail::kKiB || bytes <= 32 * detail::kKiB / comm.count();
}

/// For a predefined operation, whose elements travel with their padding.
inline bool foldsInRing(const ProgramComm& comm, const ReductionCall& call) {
  return std::cmp_less_equal(call.inCount, EagerRing::kCapacity) &&
         packsInRing(comm, static_cast<size_t>(call.inCount * call.datatype.extent));
}

inline void postInput(EagerCall& eager, const void* in, size_t bytes) {
  eager.write(eager.reserve(bytes), in, bytes);
  eager.post(bytes, EagerLabel::inEntry);
}

/// `own` is this rank's input, if it has posted none.
inline void foldEntries(const EagerCall& eager, const ProgramComm& comm, const void* own, void* out,
                        size_t count, const Reduction& reduction) {
  std::array<const void*, EagerRing::kMostMembers> sources;
  for (int rank = 0; rank < comm.size; ++rank) {
    sources[static_cast<size_t>(rank)] =
        rank == comm.rank && own != nullptr ? own : eager.payloadOf(rank);
  }
  fold(out, std::span(sources).first(comm.count()), count, reduction);
}

}  // namespace allfold::preload
