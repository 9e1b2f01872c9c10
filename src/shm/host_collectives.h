// Collectives for a communicator whose ranks are all on one host.
#pragma once

#include <vector>

#include "call/call.h"
#include "shm/host_group.h"
#include "shm/shared_buffers.h"

namespace allfold::detail {

class HostCollectives {
 public:
  explicit HostCollectives(const HostGroup& group);

  /// Runs a whole call. Throws Dispute, before writing to its buffers, if the ranks do not agree.
  void run(const Call& call);

  /// A call's first exchange alone, which also delivers `payload` to the peers.
  void open(const Description& description, const void* payload = nullptr, size_t bytes = 0);

  SharedBuffers& sharedBuffers() { return sharedBuffers_; }

  /// Inputs up to this size travel in the first exchange.
  size_t oneShotBytes() const { return oneShotBytes_; }

 private:
  using Allocation = SharedBuffers::Allocation;

  const Cell& cellOf(int member) const { return group_.part(member).cells[calls_ % 2]; }
  Cell& nextCell() const;
  SharedLocation locationOf(int member) const;
  std::byte* slot(int member, size_t chunk) const;
  void awaitPeers(Counter HostPart::* counter, uint64_t value) const;

  void oneShot(const Call& call);
  void allreduce(const Call& call);
  void foldSharedBuffers(const Call& call, const Allocation& allocation);
  void twoShot(const Call& call, bool firstChunkStaged);
  void gather(const Call& call);

  void divide(const Call& call);

  /// The elements of the input that `member` folds in one chunk.
  Slice share(const Call& call, size_t chunk, int member) const;
  size_t sliceCount(const Call& call) const;
  std::byte* inbox(int member, size_t chunk, int folder) const;
  void stageShares(const Call& call, size_t chunk) const;
  void foldShare(const Call& call, size_t chunk);
  void collectShares(const Call& call, size_t chunk) const;
  void foldAndSpread(const Call& call, Slice mine);
  void foldRunsAndSpread(const Call& call, Slice mine);

  template <typename Stage, typename Consume, typename Collect>
  void pipeline(size_t chunks, bool firstChunkStaged, Stage stage, Consume consume,
                Collect collect);

  const HostGroup& group_;
  size_t oneShotBytes_;
  size_t sliceBytes_;
  uint64_t calls_ = kFirstCount;
  uint64_t chunks_ = kFirstCount;  // Of earlier calls.
  SharedBuffers sharedBuffers_;
  std::vector<Slice> shares_;         // By member: the elements of the input that it folds.
  std::vector<const void*> sources_;  // By member.
  std::vector<std::byte*> copies_;    // Where else a folded slice goes.
};

}  // namespace allfold::detail
