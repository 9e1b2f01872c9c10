// Google Benchmark cases that time allfold and a peer in alternation, and report their ratio.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <vector>

namespace bench {

/// The reported time is that of one call of `own`; `speedup` is the median of the turns' ratios.
/// `reset` runs untimed before each turn of `calls` calls.
template <typename Reset, typename Own, typename Peer>
void duel(benchmark::State& state, size_t calls, Reset reset, Own own, Peer peer) {
  const auto seconds = [&](auto& contender) {
    reset();
    const auto start = std::chrono::steady_clock::now();
    for (size_t i = 0; i < calls; ++i) {
      contender();
      benchmark::ClobberMemory();
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return elapsed.count() / static_cast<double>(calls);
  };
  std::vector<double> ratios;
  for ([[maybe_unused]] const auto turn : state) {
    const double ownTime = seconds(own);
    ratios.push_back(seconds(peer) / ownTime);
    state.SetIterationTime(ownTime);
  }
  std::ranges::sort(ratios);
  state.counters["speedup"] = ratios[ratios.size() / 2];
}

template <typename Case>
void addDuel(const std::string& name, int turns, Case run) {
  benchmark::RegisterBenchmark(name.c_str(), run)->UseManualTime()->Iterations(turns);
}

void addKernelDuels();
void addDivmodDuels();
void addExactDuels();

}  // namespace bench
