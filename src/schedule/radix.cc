// Recursive doubling, halving-doubling, bcube and direct are one butterfly with different radices.
//
// Its levels go from the nearest partners to the farthest, and all but the last have the given
// radix. If that is a power of two, every group is a subtree of the one order.
//
// The butterfly has a place for a product of radices, which is over half of the ranks. If it is not
// all of them, ranks 2i and 2i+1 first fold into place i. Odd ranks fill the places left over,
// where they have nothing to add but share the work. The tree is then the one order's with empty
// leaves at its end, which changes no result.
#include <algorithm>

#include "schedule/algorithms.h"

namespace allfold::detail {
namespace {

class Butterfly {
 public:
  Butterfly(Schedule& schedule, const Problem& problem, int rank, int size, int radix, bool split)
      : schedule_(schedule),
        problem_(problem),
        rank_(rank),
        size_(size),
        radix_(radix),
        split_(split) {
    do {
      places_ *= radixAt(places_);
      ++levels_;
    } while (size / places_ > 1);
    leaves_ = paired() ? (size + 1) / 2 : size;
  }

  void build() {
    const Region value = paired() ? foldPairs() : problem_.input();
    if (placeOf(rank_) < places_) {
      level(1, value, problem_.output());
    } else {
      for (int round = 0; round < levels_ * (split_ ? 2 : 1); ++round) {
        schedule_.beginRound();
      }
    }
    if (paired()) {
      answerSpareRanks();
    }
  }

 private:
  bool paired() const { return places_ < size_; }
  int radixAt(int stride) const { return std::min(radix_, size_ / stride); }

  int placeOf(int rank) const { return paired() ? rank / 2 + (rank % 2 == 0 ? 0 : leaves_) : rank; }

  int rankAt(int place) const {
    if (!paired()) {
      return place;
    }
    return place < leaves_ ? 2 * place : 2 * (place - leaves_) + 1;
  }

  Region foldPairs() {
    schedule_.beginRound();
    if (rank_ % 2 == 1) {
      schedule_.send(rank_ - 1, problem_.input());
      return {Space::partials, 0, 0};
    }
    schedule_.source(problem_.input());
    if (rank_ + 1 < size_) {
      schedule_.source(
          schedule_.receive(rank_ + 1, schedule_.allocate(Space::elements, problem_.count)));
    }
    return schedule_.fold(schedule_.allocate(Space::partials, problem_.count));
  }

  void answerSpareRanks() {
    schedule_.beginRound();
    const int odd = rank_ | 1;
    if (odd < size_ && placeOf(odd) >= places_) {
      if (rank_ == odd) {
        schedule_.receive(rank_ - 1, problem_.output());
      } else {
        schedule_.send(odd, problem_.output());
      }
    }
  }

  // `value` is the fold of this place's `stride` nearest leaves, for the elements of `result`.
  void level(int stride, Region value, Region result) {
    const int radix = radixAt(stride);
    const int place = placeOf(rank_);
    const int digit = place / stride % radix;
    const int firstLeaf = place - place % (stride * radix);
    const Partition parts(result.count, radix, problem_.elementSize);
    const auto part = [&](int member) {
      return split_ ? parts.slice(member) : Slice{0, result.count};
    };
    const auto peer = [&](int member) { return rankAt(place + (member - digit) * stride); };
    const auto hasValue = [&](int member) { return firstLeaf + member * stride < leaves_; };
    const Space inbox = value.space == Space::input ? Space::elements : Space::partials;
    const Slice mine = part(digit);

    schedule_.beginRound();
    for (int step = 1; step < radix && hasValue(digit); ++step) {
      const int member = (digit + step) % radix;  // Staggered, so that no rank gets all at once.
      schedule_.send(peer(member), value[part(member)]);
    }
    for (int member = 0; member < radix && hasValue(member); ++member) {
      schedule_.source(
          member == digit ? value[mine]
                          : schedule_.receive(peer(member), schedule_.allocate(inbox, mine.count)));
    }
    if (stride * radix == places_) {
      schedule_.fold(result[mine]);
    } else {
      level(stride * radix, schedule_.fold(schedule_.allocate(Space::partials, mine.count)),
            result[mine]);
    }

    if (split_) {
      schedule_.beginRound();
      for (int step = 1; step < radix; ++step) {
        const int member = (digit + step) % radix;
        schedule_.send(peer(member), result[mine]);
        schedule_.receive(peer(member), result[part(member)]);
      }
    }
  }

  Schedule& schedule_;
  const Problem& problem_;
  int rank_;
  int size_;
  int radix_;
  bool split_;
  int places_ = 1;
  int levels_ = 0;
  int leaves_ = 0;  // The places that start with a value.
};

}  // namespace

void radixExchange(Schedule& schedule, const Problem& problem, int rank, int size, int radix) {
  Butterfly(schedule, problem, rank, size, radix, false).build();
}

void radixScatterGather(Schedule& schedule, const Problem& problem, int rank, int size, int radix) {
  Butterfly(schedule, problem, rank, size, radix, true).build();
}

}  // namespace allfold::detail
