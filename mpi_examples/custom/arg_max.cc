// A reducer over a struct: the best token of a vocabulary that is split between the ranks.
#include <cmath>

#include "example.h"

namespace {

struct Candidate {
  float score;
  int32_t index;
};

constexpr int kTokensPerRank = 1000;

Candidate bestOf(int first, int end) {
  Candidate best{-INFINITY, 0};
  for (int token = first; token < end; ++token) {
    const auto score = static_cast<float>(std::sin(token));
    best = score > best.score ? Candidate{score, token} : best;
  }
  return best;
}

bool example(allfold::Communicator& comm, std::ostream& out) {
  // Ties go to the lower index, so that the order of the operands does not matter.
  const auto argMax = allfold::registerReducer<Candidate>(
      "arg-max", allfold::Commutes::yes, [](Candidate a, Candidate b) noexcept {
        return a.score > b.score || (a.score == b.score && a.index < b.index) ? a : b;
      });
  Candidate best = bestOf(comm.rank() * kTokensPerRank, (comm.rank() + 1) * kTokensPerRank);
  comm.allreduce(&best, &best, 1, argMax);
  out << "token " << best.index << " scores " << best.score;
  return best.index == bestOf(0, comm.size() * kTokensPerRank).index;
}

}  // namespace

int main() {
  return runExample(example);
}
