// The kernels of exact sums, which Highway compiles once per instruction set.
#include "reduce/exact_kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "reduce/kernels.h"
#include "reduce/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/exact_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "reduce/formats-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace allfold::detail::HWY_NAMESPACE {
namespace {

using Doubles = hn::ScalableTag<double>;
using Words = hn::RebindToUnsigned<Doubles>;
using Vector = hn::Vec<Doubles>;
constexpr size_t kLanes = hn::MaxLanes(Doubles());
static_assert(ExactKernels::kStep % (2 * kLanes) == 0);

/// Whether any lane has one of the bits of `mask`.
HWY_INLINE bool hasAny(Vector bits, uint64_t mask) {
  const Words words;
  const auto masked = hn::And(hn::BitCast(words, bits), hn::Set(words, mask));
  return !hn::AllTrue(words, hn::Eq(masked, hn::Zero(words)));
}

/// Prefetches 4 KiB ahead. This is for loops that pause between short blocks, because the hardware
/// prefetchers pause with them.
HWY_INLINE void fetchAhead(const void* terms) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie beyond the array.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(terms) + 4096));
}

template <size_t kLevels>
bool extract(const double* terms, size_t count, const ExactKernels::Bases& bases,
             ExactKernels::Units& units) {
  const Doubles d;
  const Words words;
  // Some subtractions are written as x * 1 - y, so that they run on the multiply units, which on
  // AMD's cores would otherwise be idle. The asm hides the 1 from the compiler.
  double opaqueOne = 1;  // NOLINT(misc-const-correctness): it is an output of the asm.
  asm("" : "+m"(opaqueOne));
  const Vector one = hn::Set(d, opaqueOne);
  const Vector top = hn::Set(d, bases.front());
  Vector above = hn::Zero(d);
  Vector below = hn::Zero(d);
  hn::Vec<Words> sums[kLevels];  // NOLINT(*-avoid-c-arrays): std::array drops their attributes.
  std::fill_n(sums, kLevels, hn::Zero(words));
  uint64_t totalCount = 0;
  for (size_t first = 0; first < count; totalCount += 2 * kLanes) {
    Vector totals[2][kLevels];  // NOLINT(*-avoid-c-arrays)
#pragma GCC unroll 8
    for (size_t level = 0; level < kLevels; ++level) {
      totals[0][level] = totals[1][level] = hn::Set(d, bases[level]);
    }
    const size_t end = std::min(count, first + (2 * kLanes << ExactKernels::kAddBits));
    for (; first < end; first += 2 * kLanes) {
#pragma GCC unroll 2
      for (size_t half = 0; half < 2; ++half) {
        Vector rest = hn::LoadU(d, terms + first + half * kLanes);
#pragma GCC unroll 8
        for (size_t level = 0; level < kLevels; ++level) {
          const Vector before = totals[half][level];
          totals[half][level] = hn::Add(before, rest);
          const Vector taken = hn::MulSub(totals[half][level], one, before);
          if (level + 1 < kLevels) {
            rest = hn::Sub(rest, taken);
          } else {
            below = hn::Or(below, hn::Xor(rest, taken));
          }
        }
        above = hn::Or(above, hn::Xor(totals[half][0], top));
      }
    }
#pragma GCC unroll 8
    for (size_t level = 0; level < kLevels; ++level) {
      sums[level] = hn::Add(sums[level], hn::Add(hn::BitCast(words, totals[0][level]),
                                                 hn::BitCast(words, totals[1][level])));
    }
  }
#pragma GCC unroll 8
  for (size_t level = 0; level < kLevels; ++level) {
    // Not SumOfLanes: the sum must wrap, and for AVX-512 GCC adds the lanes as signed numbers.
    std::array<uint64_t, hn::MaxLanes(words)> lanes{};
    hn::StoreU(sums[level], words, lanes.data());
    units[level] = static_cast<int64_t>(std::reduce(lanes.begin(), lanes.end()) -
                                        totalCount * std::bit_cast<uint64_t>(bases[level]));
  }
  // The result is exact if the first level's totals kept their sign and exponent, and the last
  // level absorbed all that was left of each term, apart from the sign of a zero.
  return !hasAny(above, UINT64_MAX << 52) && !hasAny(below, UINT64_MAX >> 1);
}

HWY_INLINE Vector larger(Vector a, Vector b) {
#if HWY_TARGET == HWY_SCALAR  // In Highway 1.0, the scalar Max() does not compile for Arm.
  return hn::IfThenElse(hn::Gt(a, b), a, b);
#else
  return hn::Max(a, b);
#endif
}

double largest(const double* terms, size_t count) {
  const Doubles d;
  Vector even = hn::Zero(d);
  Vector odd = hn::Zero(d);
  for (size_t i = 0; i < count; i += 2 * kLanes) {
    even = larger(even, hn::Abs(hn::LoadU(d, terms + i)));
    odd = larger(odd, hn::Abs(hn::LoadU(d, terms + i + kLanes)));
  }
  return hn::GetLane(hn::MaxOfLanes(d, larger(even, odd)));
}

void widen(double* out, const float* x, const float* y, size_t count) {
  const Doubles d;
  const hn::Rebind<float, Doubles> floats;
  for (size_t i = 0; i < count; i += kLanes) {
    const Vector a = hn::PromoteTo(d, hn::LoadU(floats, x + i));
    hn::StoreU(y != nullptr ? hn::Mul(a, hn::PromoteTo(d, hn::LoadU(floats, y + i))) : a, d,
               out + i);
  }
}

bool splitProducts(double* high, double* low, const double* x, const double* y, size_t count) {
  if constexpr (HWY_TARGET == HWY_SCALAR) {
    return false;
  }
  const Doubles d;
  const Vector least = hn::Set(d, 0x1p-968);  // Below it, the low part may underflow.
  auto tiny = hn::FirstN(d, 0);
  Vector errors = hn::Zero(d);
  for (size_t i = 0; i < count; i += kLanes) {
    fetchAhead(x + i);
    fetchAhead(y + i);
    const Vector a = hn::LoadU(d, x + i);
    const Vector b = hn::LoadU(d, y + i);
    const Vector product = hn::Mul(a, b);
    const Vector error = hn::MulSub(a, b, product);
    hn::StoreU(product, d, high + i);
    hn::StoreU(error, d, low + i);
    const auto isZero = hn::Or(hn::Eq(a, hn::Zero(d)), hn::Eq(b, hn::Zero(d)));
    tiny = hn::Or(tiny, hn::AndNot(isZero, hn::Lt(hn::Abs(product), least)));
    errors = hn::Add(errors, error);  // Not finite if any product is not.
  }
  return hn::AllFalse(d, tiny) && hn::AllTrue(d, hn::IsFinite(errors));
}

void fillExact(KernelTable& table) {
  table.exact = {{extract<1>, extract<2>, extract<3>, extract<4>, extract<5>, extract<6>},
                 largest,
                 widen,
                 splitProducts};
}

}  // namespace
}  // namespace allfold::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void allfold::detail::addExactKernels(KernelTable& table) {
  ALLFOLD_FOR_ISA(table.isa, fillExact)(table);
}
#endif
