// One call's use of the eager ring, and how its ranks find the same route.
//
// Each rank that has data for another posts an entry: with the data if it is small, and otherwise
// with word of where it is. If all data is in entries, the call is over once the getters have
// copied it. If not, every rank posts and reads all entries, so all know whether the engine can
// run the call or MPI must.
#pragma once

#include <optional>

#include "preload/call.h"
#include "preload/program_comm.h"
#include "shm/eager_ring.h"

namespace allfold::preload {

using detail::EagerLabel;
using detail::EagerRing;

class EagerCall {
 public:
  /// `reduction` is any number that the ranks must have in common.
  EagerCall(EagerRing& ring, const ProgramComm& comm, const FunctionRow& row, int root,
            uint32_t reduction)
      : ring_(ring),
        pattern_(detail::patternOf(row.collective)),
        number_(ring.open()),
        label_{0,
               ring.addToHistory(static_cast<uint32_t>(root) * 32 +
                                 static_cast<uint32_t>(row.collective)),
               reduction, static_cast<uint16_t>(root), row.collective},
        rank_(comm.rank),
        size_(comm.size),
        root_(root),
        // With a count for each rank, one sender cannot tell whether another's data is small.
        readsSenders_(detail::Pattern::includes(pattern_.getters, rank_, root) ||
                      pattern_.getters == detail::Ranks::none || sendersStay(row, size_)),
        sendersLeave_(pattern_.getters == detail::Ranks::root && !sendersStay(row, size_)) {}

  /// Whether the rank has data for another. In a barrier, each has.
  bool sends(int rank) const {
    return pattern_.givers == detail::Ranks::root
               ? rank == root_
               : pattern_.getters != detail::Ranks::root || rank != root_;
  }

  std::byte* reserve(size_t bytes) { return ring_.reserve(number_, bytes); }

  /// Into what has been reserved.
  void write(std::byte* to, const void* from, size_t bytes) { ring_.write(to, from, bytes); }

  /// After reserve().
  void post(size_t bytes, EagerLabel::Data data) {
    label_.setBytes(bytes);
    label_.data = data;
    ring_.post(number_, label_);
    posted_ = true;
  }

  void postEmpty(size_t bytes, EagerLabel::Data data) {
    if (!posted_) {
      reserve(0);
      post(bytes, data);
    }
  }

  bool allHavePosted() const {
    for (int rank = 0; rank < size_; ++rank) {
      if (!ring_.hasPosted(rank, number_)) {
        return false;
      }
    }
    return true;
  }

  /// The worst place of any sender's data, as far as this rank needs to know. Unless that is
  /// inEntry, post if the rank has not, and call agreeWithAll().
  EagerLabel::Data awaitSenders() {
    EagerLabel::Data worst = sends(rank_) ? label_.data : EagerLabel::inEntry;
    if (pattern_.givers == detail::Ranks::root) {
      return rank_ == root_ ? worst : read(root_);
    }
    for (int rank = 0; readsSenders_ && rank < size_; ++rank) {
      worst = rank != rank_ && sends(rank) ? std::max(worst, read(rank)) : worst;
    }
    return worst;
  }

  /// Why the call is to be passed on, which is the same on all ranks that ask.
  Reason agreeWithAll();

  // These two are for a rank whose entry has been awaited.
  const EagerLabel& labelOf(int rank) const { return ring_.labelOf(rank, number_); }
  const std::byte* payloadOf(int rank) const { return ring_.payloadOf(rank, number_); }

  /// For a reduction: notes a mismatch unless all senders have `bytes`.
  void expectEverywhere(size_t bytes);

  bool agreed() const { return odd_ < 0; }

  /// The entries are gone after it. Returns the error if the ranks did not agree.
  [[nodiscard]] std::optional<Error> finish() {
    std::optional<Error> error = agreed() ? std::nullopt : std::optional(mismatch());
    ring_.finish();
    return error;
  }

 private:
  static bool sendersStay(const FunctionRow& row, int size) {
    return row.varies && row.collective == Collective::gather && size > 2;
  }

  EagerLabel::Data read(int rank) {
    const EagerLabel& label = ring_.await(rank, number_);
    if (label.data != EagerLabel::invalid &&
        (label.collective != label_.collective || label.root != label_.root ||
         label.reduction != label_.reduction || label.history != label_.history)) [[unlikely]] {
      odd_ = rank;
    }
    return label.data;
  }

  Error mismatch();

  EagerRing& ring_;
  const detail::Pattern& pattern_;
  uint64_t number_;
  EagerLabel label_;
  int rank_;
  int size_;
  int root_;
  bool readsSenders_;
  bool sendersLeave_;  // Those with small data read no entry.
  bool posted_ = false;
  int odd_ = -1;  // A rank whose call differs from this one's.
};

}  // namespace allfold::preload
