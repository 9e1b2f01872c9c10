// One rank's part in a collective, as plain data.
//
// A schedule is a list of rounds. A round's sends and receives are in flight together, and when
// all are complete its folds run in order. Every rank has the same number of rounds, and each send
// meets its receive in the same round. That is what lets the executor interleave the rounds of
// several segments.
#pragma once

#include <allfold/index.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "reduce/reducer.h"

namespace allfold::detail {

/// The caller's two buffers, which may be the same memory, and scratch of each form.
enum class Space : uint8_t { input, output, elements, partials };
inline constexpr size_t kSpaceCount = 4;

inline Form formOf(Space space) {
  return space == Space::partials ? Form::partial : Form::element;
}

struct Region {
  Space space = Space::input;
  size_t offset = 0;
  size_t count = 0;

  Region operator[](Slice slice) const { return {space, offset + slice.offset, slice.count}; }
};

enum class Link : uint8_t { network, host };

struct Transfer {
  int peer;
  Region region;
};

/// All sources have one form. A single source is a copy, or a conversion between forms.
struct FoldStep {
  Region out;
  uint32_t firstSource;
  uint32_t sourceCount;
};

struct Round {
  Link link;
  std::span<const Transfer> sends;
  std::span<const Transfer> receives;
  std::span<const FoldStep> folds;
};

/// Empty regions are dropped as they are added. Clearing keeps the capacity, so that building a
/// schedule for each call stops allocating.
class Schedule {
 public:
  void clear() {
    starts_.clear();
    sends_.clear();
    receives_.clear();
    folds_.clear();
    sources_.clear();
    sourcesTaken_ = 0;
    elementScratch_ = partialScratch_ = 0;
  }

  void beginRound(Link link = Link::network) {
    starts_.push_back({link, size32(sends_), size32(receives_), size32(folds_)});
  }

  /// Fresh scratch, in Space::elements or Space::partials.
  Region allocate(Space space, size_t count) {
    size_t& used = space == Space::partials ? partialScratch_ : elementScratch_;
    used += count;
    return {space, used - count, count};
  }

  void send(int peer, Region region) {
    if (region.count > 0) {
      sends_.push_back({peer, region});
    }
  }

  Region receive(int peer, Region region) {
    if (region.count > 0) {
      receives_.push_back({peer, region});
    }
    return region;
  }

  /// Adds an operand to the next fold.
  void source(Region region) {
    if (region.count > 0) {
      sources_.push_back(region);
    }
  }

  /// Folds the operands added since the last fold, if there are any.
  Region fold(Region out) {
    if (size32(sources_) > sourcesTaken_) {
      folds_.push_back({out, sourcesTaken_, size32(sources_) - sourcesTaken_});
      sourcesTaken_ = size32(sources_);
    }
    return out;
  }

  Region copy(Region from, Region to) {
    source(from);
    return fold(to);
  }

  size_t roundCount() const { return starts_.size(); }

  Round round(size_t index) const {
    const Start& start = starts_[index];
    const Start end = index + 1 < starts_.size()
                          ? starts_[index + 1]
                          : Start{start.link, size32(sends_), size32(receives_), size32(folds_)};
    return {start.link, std::span(sends_).subspan(start.send, end.send - start.send),
            std::span(receives_).subspan(start.receive, end.receive - start.receive),
            std::span(folds_).subspan(start.fold, end.fold - start.fold)};
  }

  std::span<const Region> sources(const FoldStep& fold) const {
    return std::span(sources_).subspan(fold.firstSource, fold.sourceCount);
  }

  /// In values, not bytes.
  size_t scratch(Form form) const {
    return form == Form::partial ? partialScratch_ : elementScratch_;
  }

 private:
  struct Start {
    Link link;
    uint32_t send;
    uint32_t receive;
    uint32_t fold;
  };

  template <typename T>
  static uint32_t size32(const std::vector<T>& items) {
    return static_cast<uint32_t>(items.size());
  }

  std::vector<Start> starts_;
  std::vector<Transfer> sends_;
  std::vector<Transfer> receives_;
  std::vector<FoldStep> folds_;
  std::vector<Region> sources_;
  uint32_t sourcesTaken_ = 0;
  size_t elementScratch_ = 0;
  size_t partialScratch_ = 0;
};

}  // namespace allfold::detail
