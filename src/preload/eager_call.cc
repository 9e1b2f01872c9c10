#include "preload/eager_call.h"

namespace allfold::preload {

Reason EagerCall::agreeWithAll() {
  EagerLabel::Data worst = label_.data;
  int gone = -1;
  for (int rank = 0; rank < size_ && agreed() && worst != EagerLabel::invalid; ++rank) {
    const EagerLabel::Data data = read(rank);
    worst = std::max(worst, data);
    gone = sendersLeave_ && sends(rank) && data == EagerLabel::inEntry ? rank : gone;
  }
  if (worst != EagerLabel::invalid && gone >= 0) {
    odd_ = gone;
  }
  switch (worst) {
    case EagerLabel::inGpuBuffer:
      return Reason::gpu;
    case EagerLabel::inDerivedType:
      return Reason::derivedType;
    case EagerLabel::invalid:
      return Reason::refused;
    default:
      return Reason::none;
  }
}

void EagerCall::expectEverywhere(size_t bytes) {
  label_.setBytes(bytes);
  for (int rank = 0; rank < size_ && agreed(); ++rank) {
    if (rank != rank_ && labelOf(rank).bytes != bytes) {
      odd_ = rank;
    }
  }
}

// Those that wait for this rank's entry then find the same.
Error EagerCall::mismatch() {
  postEmpty(label_.bytes, EagerLabel::inBuffer);
  const EagerLabel& other = labelOf(odd_);
  const auto differ = [&](const char* what, const auto& own, const auto& others) {
    return Error(ErrorCode::mismatch,
                 detail::concat("ranks disagree on the ", what, ": rank ", rank_, " has ", own,
                                ", rank ", odd_, " has ", others),
                 odd_);
  };
  if (other.collective != label_.collective) {
    return differ("collective", name(label_.collective), name(other.collective));
  }
  if (other.root != label_.root) {
    return differ("root", label_.root, other.root);
  }
  if (other.history != label_.history) {
    return differ("earlier collective calls", "made some", "made others");
  }
  if (other.reduction != label_.reduction) {
    return differ(pattern_.folds ? "type or operation" : "collective", "one", "another");
  }
  return differ("count", detail::concat(uint64_t{label_.bytes}, " bytes"), uint64_t{other.bytes});
}

}  // namespace allfold::preload
