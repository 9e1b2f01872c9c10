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
  Butterfly(Schedule& schedule, int rank, int size, int radix, bool split)
      : schedule_(schedule), rank_(rank), size_(size), radix_(radix), split_(split) {
    do {
      places_ *= radixAt(places_);
      ++levels_;
    } while (size / places_ > 1);
    leaves_ = paired() ? (size + 1) / 2 : size;
    schedule.units = split ? static_cast<uint32_t>(places_) : 1;
  }

  void build() {
    const Region value = paired() ? foldPairs() : schedule_.input();
    if (placeOf(rank_) < places_) {
      level(1, value, schedule_.output());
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
    const Region in = schedule_.input();
    if (rank_ % 2 == 1) {
      schedule_.send(rank_ - 1, in);
      return {Space::scratch, in.piece, Form::partial};  // It has no value, and never sends this.
    }
    std::vector sources{in};
    if (rank_ + 1 < size_) {
      sources.push_back(schedule_.receive(rank_ + 1, schedule_.allocate(Form::element, in.piece)));
    }
    return schedule_.fold(sources, schedule_.allocate(Form::partial, in.piece));
  }

  void answerSpareRanks() {
    schedule_.beginRound();
    const int odd = rank_ | 1;
    if (odd < size_ && placeOf(odd) >= places_) {
      if (rank_ == odd) {
        schedule_.receive(rank_ - 1, schedule_.output());
      } else {
        schedule_.send(odd, schedule_.output());
      }
    }
  }

  // `value` is the fold of this place's `stride` nearest leaves, for the elements of `result`.
  void level(int stride, Region value, Region result) {
    const int radix = radixAt(stride);
    const int place = placeOf(rank_);
    const int digit = place / stride % radix;
    const int firstLeaf = place - place % (stride * radix);
    const size_t units = result.piece.units / (split_ ? static_cast<size_t>(radix) : 1);
    const auto part = [&](int member) {
      return Slice{split_ ? static_cast<size_t>(member) * units : 0, units};
    };
    const auto peer = [&](int member) { return rankAt(place + (member - digit) * stride); };
    const auto hasValue = [&](int member) { return firstLeaf + member * stride < leaves_; };
    const Region mine = result[part(digit)];

    schedule_.beginRound();
    if (hasValue(digit)) {
      forEachOther(digit, radix,
                   [&](int member) { schedule_.send(peer(member), value[part(member)]); });
    }
    std::vector<Region> sources;
    for (int member = 0; member < radix && hasValue(member); ++member) {
      sources.push_back(
          member == digit
              ? value[part(digit)]
              : schedule_.receive(peer(member), schedule_.allocate(value.form, mine.piece)));
    }
    const bool isLast = stride * radix == places_;
    const Region folded = isLast ? mine : schedule_.allocate(Form::partial, mine.piece);
    if (!sources.empty()) {
      schedule_.fold(sources, folded);
    }
    if (!isLast) {
      level(stride * radix, folded, mine);
    }

    if (split_) {
      schedule_.beginRound();
      forEachOther(digit, radix, [&](int member) {
        schedule_.send(peer(member), mine);
        schedule_.receive(peer(member), result[part(member)]);
      });
    }
  }

  Schedule& schedule_;
  int rank_;
  int size_;
  int radix_;
  bool split_;
  int places_ = 1;
  int levels_ = 0;
  int leaves_ = 0;  // The places that start with a value.
};

}  // namespace

void radixExchange(Schedule& schedule, int rank, int size, int radix) {
  Butterfly(schedule, rank, size, radix, false).build();
}

void radixScatterGather(Schedule& schedule, int rank, int size, int radix) {
  Butterfly(schedule, rank, size, radix, true).build();
}

}  // namespace allfold::detail
