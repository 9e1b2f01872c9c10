// Reductions with allfold's bits that need no set-up, since MPI moves the data. Where the order
// cannot change the result, MPI's own algorithm runs with allfold's kernels. Otherwise each
// element's values are brought to one rank, which folds them.
#pragma once

#include <memory>
#include <span>

#include "preload/headers.h"
#include "preload/reduction_call.h"
#include "preload/requests.h"

namespace allfold::preload {

/// For a blocking call whose ranks have exchanged headers.
class ReductionOverMpi {
 public:
  /// Local. If the inputs of all ranks are within `limit`, it takes the memory that run() needs.
  ReductionOverMpi(const ProgramComm& comm, const ReductionCall& call, const Reduction& reduction,
                   std::span<const size_t> counts, size_t limit);

  /// Whether a Communicator would accept the buffers.
  bool isValid() const { return valid_; }

  std::span<const std::byte> input() const { return input_; }

  /// Collective, for a call that is valid and agreed everywhere. All ranks have just been heard
  /// from, so it needs no timeout.
  void run(const Headers& headers);

 private:
  bool inspectBuffers();
  bool usesMpisAlgorithm() const;
  bool foldsAllEverywhere() const;
  Slice sliceOf(size_t rank, Slice before) const;
  void runMpisAlgorithm();
  void exchangeAndFold();

  const ProgramComm& comm_;
  const ReductionCall& call_;
  const Reduction& reduction_;
  std::span<const size_t> counts_;
  std::span<const std::byte> input_;
  bool valid_;
  detail::Scratch memory_;
};

/// Whether MPI_Reduce is so small that a sender may run ahead of the root.
bool isEagerOverMpi(const ProgramComm& comm, size_t bytes);

/// Such a call. The ranks compare nothing.
int reduceOverMpi(const ProgramComm& comm, const ReductionCall& call, const Reduction& reduction);

/// Starts MPI_Iallreduce. With `spansHosts`, the ranks are known to.
Outcome startOverMpi(const ProgramComm& comm, const ReductionCall& call, const Reduction& reduction,
                     bool spansHosts);

}  // namespace allfold::preload
