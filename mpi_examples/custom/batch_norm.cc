// Synchronised batch normalisation: merges the ranks' means and variances in one call, without the
// cancellation that a sum of squares suffers.
#include <cmath>

#include "example.h"

namespace {

struct Moments {
  double count;
  double mean;
  double squaredDeviations;
};

// Chan's formula. Swapping its operands changes the last bits.
Moments merge(Moments a, Moments b) noexcept {
  const double count = a.count + b.count;
  const double gap = b.mean - a.mean;
  const double weight = count > 0 ? b.count / count : 0;
  return {count, a.mean + gap * weight,
          a.squaredDeviations + b.squaredDeviations + gap * gap * a.count * weight};
}

bool example(allfold::Communicator& comm, std::ostream& out) {
  const auto moments = allfold::registerReducer<Moments>("moments", allfold::Commutes::no, merge);

  // Rank r has 2r + 1 samples. Together they are 1e9, 1e9 + 1 and so on.
  Moments channel{};
  for (int i = comm.rank() * comm.rank(); i < (comm.rank() + 1) * (comm.rank() + 1); ++i) {
    channel = merge(channel, {1, 1e9 + i, 0});
  }
  comm.allreduce(&channel, &channel, 1, moments);

  const double variance = channel.squaredDeviations / channel.count;
  out << channel.count << " samples, mean " << channel.mean << ", variance " << variance;
  const double samples = comm.size() * comm.size();
  return std::abs(variance - (samples * samples - 1) / 12) <= 1e-6 * variance;
}

}  // namespace

int main() {
  return runExample(example);
}
