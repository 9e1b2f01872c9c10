// A block function: a sum modulo a prime, in which the masks of secure aggregation cancel.
#include <array>

#include "example.h"

namespace {

constexpr uint64_t kPrime = (uint64_t{1} << 61) - 1;

void addModulo(uint64_t* out, const uint64_t* a, const uint64_t* b, size_t count) noexcept {
  for (size_t i = 0; i < count; ++i) {
    const uint64_t sum = a[i] + b[i];
    out[i] = sum >= kPrime ? sum - kPrime : sum;
  }
}

// A real protocol draws these from secrets that neighbours share.
uint64_t maskOf(int rank) {
  return 0x9e3779b97f4a7c15 * static_cast<uint64_t>(rank + 1) % kPrime;
}

bool example(allfold::Communicator& comm, std::ostream& out) {
  const auto sum =
      allfold::registerReducer<uint64_t>("modular-sum", allfold::Commutes::yes, addModulo);
  uint64_t vote =
      (7 + maskOf(comm.rank()) + kPrime - maskOf((comm.rank() + 1) % comm.size())) % kPrime;
  comm.allreduce(&vote, &vote, 1, sum);
  out << "the masked votes add up to " << vote;
  return vote == 7 * static_cast<uint64_t>(comm.size());
}

}  // namespace

int main() {
  return runExample(example);
}
