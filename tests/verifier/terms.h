// Expressions over the ranks' inputs. Equal expressions have equal numbers.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace allfold::test {

using Term = uint32_t;

class Terms {
 public:
  static constexpr Term kNone = 0;

  Term input(int rank) { return make(Kind::input, static_cast<Term>(rank), kNone); }
  Term load(Term element) { return make(Kind::load, element, kNone); }
  Term finish(Term partial) { return make(Kind::finish, partial, kNone); }

  /// The one order, straight from its definition.
  Term fold(std::span<const Term> values) {
    if (values.size() == 1) {
      return values[0];
    }
    const size_t half = std::bit_floor(values.size() - 1);
    const Term left = fold(values.first(half));
    return make(Kind::combine, left, fold(values.subspan(half)));
  }

  /// Sorted, with repeats.
  std::vector<int> ranksIn(Term term) const {
    std::vector<int> ranks;
    for (std::vector<Term> open{term}; !open.empty();) {
      const Node node = nodes_[open.back()];
      open.pop_back();
      if (node.kind == Kind::input) {
        ranks.push_back(static_cast<int>(node.left));
        continue;
      }
      open.push_back(node.left);
      if (node.kind == Kind::combine) {
        open.push_back(node.right);
      }
    }
    std::ranges::sort(ranks);
    return ranks;
  }

 private:
  enum class Kind : uint8_t { input, load, combine, finish };
  struct Node {
    Kind kind;
    Term left;
    Term right;
  };

  Term make(Kind kind, Term left, Term right) {
    const uint64_t key = static_cast<uint64_t>(kind) << 62 | uint64_t{left} << 31 | right;
    const auto [entry, added] = numbers_.try_emplace(key, static_cast<Term>(nodes_.size()));
    if (added) {
      nodes_.push_back({kind, left, right});
    }
    return entry->second;
  }

  std::vector<Node> nodes_{Node{}};
  std::unordered_map<uint64_t, Term> numbers_;
};

}  // namespace allfold::test
