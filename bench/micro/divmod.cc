#include <allfold/index.h>

#include <libdivide.h>

#include <random>

#include "duel.h"

namespace bench {
namespace {

constexpr size_t kCount = 2048;

// One at a time, as index arithmetic is: the barrier keeps the compiler from vectorising either.
template <typename T, typename Divide>
[[gnu::noinline]] uint64_t divideAll(const std::vector<T>& dividends, Divide divide) {
  uint64_t checksum = 0;
#pragma GCC unroll 4
  for (const T dividend : dividends) {
    auto [quotient, remainder] = divide(dividend);
    asm volatile("" : "+r"(quotient), "+r"(remainder));
    checksum += static_cast<uint64_t>(quotient) ^ static_cast<uint64_t>(remainder);
  }
  return checksum;
}

template <typename T>
void againstLibdivide(benchmark::State& state, T divisor) {
  benchmark::DoNotOptimize(divisor);
  std::mt19937_64 random(1);
  std::vector<T> dividends(kCount);
  std::ranges::generate(dividends, [&] { return static_cast<T>(random()); });
  const auto own = [fast = allfold::FastDivmod<T>(divisor)](T n) { return fast.divmod(n); };
  const auto peer = [divider = libdivide::divider<T>(divisor), divisor](T n) {
    const T quotient = n / divider;
    return allfold::Divmod<T>{quotient, n - quotient * divisor};
  };
  if (divideAll(dividends, own) != divideAll(dividends, peer)) {
    state.SkipWithError("the results differ");
    return;
  }
  duel(state, 16, [] {}, [&] { divideAll(dividends, own); }, [&] { divideAll(dividends, peer); });
  state.SetItemsProcessed(state.iterations() * int64_t{kCount});
}

template <typename T>
void add(const std::string& type) {
  // libdivide takes a different path for each: with its extra addition, without, and a shift.
  for (const T divisor : {7, 1000, 1024}) {
    addDuel("divmod_vs_libdivide/" + type + "/" + std::to_string(divisor), 501,
            [divisor](benchmark::State& state) { againstLibdivide(state, divisor); });
  }
}

}  // namespace

void addDivmodDuels() {
  add<uint32_t>("uint32");
  add<int32_t>("int32");
  add<uint64_t>("uint64");
  add<int64_t>("int64");
}

}  // namespace bench
