#include <allfold/exact.h>
#include <allfold/mpi.h>

#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "duel.h"

namespace bench {
namespace {

#ifdef __x86_64__
#define FOR_EACH_ISA [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define FOR_EACH_ISA
#endif

// The peers: the widest vectors, and enough totals to be bound by the loads.
using Line [[gnu::vector_size(64)]] = double;
constexpr size_t kTotals = 8;

FOR_EACH_ISA double plainSum(const Line* x, const Line* y, size_t lines) {
  Line totals[kTotals]{};  // NOLINT(*-avoid-c-arrays): std::array drops their attributes.
  if (y == nullptr) {
    for (size_t i = 0; i < lines; i += kTotals) {
#pragma GCC unroll 8
      for (size_t j = 0; j < kTotals; ++j) {
        totals[j] += x[i + j];
      }
    }
  } else {
    for (size_t i = 0; i < lines; i += kTotals) {
#pragma GCC unroll 8
      for (size_t j = 0; j < kTotals; ++j) {
        totals[j] += x[i + j] * y[i + j];
      }
    }
  }
  const Line all = (totals[0] + totals[1] + (totals[2] + totals[3])) +
                   (totals[4] + totals[5] + (totals[6] + totals[7]));
  return (all[0] + all[1] + (all[2] + all[3])) + (all[4] + all[5] + (all[6] + all[7]));
}

/// Random signs and significands, with exponents spread evenly over `span`.
allfold::SharedBuffer termsOf(allfold::Communicator& comm, size_t count, int span, int seed) {
  const allfold::SharedBuffer buffer = comm.allocate(count * sizeof(double));
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> significand(1, 2);
  std::generate_n(buffer.data<double>(), count, [&] {
    const auto exponent = static_cast<int>(random() % static_cast<unsigned>(span)) - span / 2;
    return std::ldexp(random() % 2 == 0 ? 1 : -1, exponent) * significand(random);
  });
  return buffer;
}

void againstPlain(benchmark::State& state, bool dot, int span, size_t bytes) {
  allfold::Communicator comm = allfold::fromMpi(MPI_COMM_SELF);
  const size_t count = bytes / sizeof(double) / (dot ? 2 : 1);
  const allfold::SharedBuffer first = termsOf(comm, count, dot ? span / 2 : span, 1);
  const allfold::SharedBuffer second = termsOf(comm, dot ? count : 0, span / 2, 2);
  const double* x = first.data<double>();
  const double* y = dot ? second.data<double>() : nullptr;
  const auto own = [&] {
    return dot ? allfold::exactDot(comm, x, y, count) : allfold::exactSum(comm, x, count);
  };
  allfold::ExactSum termByTerm;
  for (size_t i = 0; i < count; ++i) {
    termByTerm.addProduct(x[i], dot ? y[i] : 1);
  }
  if (own() != termByTerm.round()) {
    state.SkipWithError("the results differ");
    return;
  }
  const auto peer = [&] {
    benchmark::DoNotOptimize(plainSum(first.data<Line>(), dot ? second.data<Line>() : nullptr,
                                      count * sizeof(double) / sizeof(Line)));
  };
  duel(state, std::clamp<size_t>((size_t{16} << 20) / bytes, 1, 64), [] {}, own, peer);
  state.SetBytesProcessed(state.iterations() * static_cast<int64_t>(bytes));
}

}  // namespace

void addExactDuels() {
  for (const bool dot : {false, true}) {
    for (const int span : {40, 80, 200, 2000}) {
      for (const size_t kib : {32, 512, 8 << 10, 256 << 10}) {
        addDuel(std::string(dot ? "exact_dot" : "exact_sum") + "_vs_plain/span" +
                    std::to_string(span) + "/" + std::to_string(kib) + "KiB",
                kib > 10'000 ? 11 : 51,
                [=](benchmark::State& state) { againstPlain(state, dot, span, kib << 10); });
      }
    }
  }
}

}  // namespace bench
