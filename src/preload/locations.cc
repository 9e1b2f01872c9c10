#include "preload/locations.h"

#include <allfold/detail/steps.h>

#include <array>
#include <cmath>

#include "reduce/registry.h"

namespace allfold::preload {
namespace {

using detail::Custom;
using detail::OwnReducer;

template <typename Value, typename Index>
struct Pair {
  Value value;
  Index index;
};

// Picks the winning pair. A NaN wins, as in max and min, and a tie goes to the lower index. With
// equal indices the sign decides between +0 and -0, so the result does not depend on the order. The
// code has no branches, which random data would mispredict.
template <bool kMax, typename Value, typename Index>
Pair<Value, Index> better(Pair<Value, Index> a, Pair<Value, Index> b) noexcept {
  const auto bit = [](bool condition) { return static_cast<unsigned>(condition); };
  // NOLINTBEGIN(misc-const-correctness): floating values change them.
  unsigned aLeads = bit(kMax ? a.value > b.value : a.value < b.value);
  unsigned bLeads = bit(kMax ? b.value > a.value : b.value < a.value);
  unsigned aFirst = bit(a.index < b.index);
  // NOLINTEND(misc-const-correctness)
  if constexpr (std::floating_point<Value>) {
    aLeads |= bit(std::isnan(a.value)) & bit(!std::isnan(b.value));
    bLeads |= bit(std::isnan(b.value)) & bit(!std::isnan(a.value));
    aFirst |= bit(a.index == b.index) & bit((std::copysign(Value{1}, a.value) > 0) == kMax);
  }
  const bool takesA = (aLeads | (aFirst & ~bLeads)) != 0;
  return {takesA ? a.value : b.value, takesA ? a.index : b.index};
}

// Copies pairs without their padding, which may hold the program's own data, or lie beyond the
// buffer.
template <typename Value, typename Index>
void copyFields(void* out, const void* in, size_t count) {
  using Element = Pair<Value, Index>;
  constexpr size_t kIndex = offsetof(Element, index);
  auto* to = static_cast<std::byte*>(out);
  const auto* from = static_cast<const std::byte*>(in);
  for (size_t at = 0; at < count * sizeof(Element); at += sizeof(Element)) {
    std::memmove(to + at, from + at, sizeof(Value));
    std::memmove(to + at + kIndex, from + at + kIndex, sizeof(Index));
  }
}

template <bool kMax, typename Value, typename Index>
Reduction makeReduction(uint8_t variant) {
  using Element = Pair<Value, Index>;
  constexpr bool kPadded = sizeof(Element) > sizeof(Value) + sizeof(Index);
  // Never destroyed, since destructors may still call MPI at exit. Making it allocates nothing.
  alignas(Custom) static std::array<std::byte, sizeof(Custom)> place;
  Custom& custom = *new (place.data()) Custom(detail::makeCustom<Element>(
      Commutes::yes, [](Element a, Element b) noexcept { return better<kMax>(a, b); }));
  // The vector loop takes longer to start than a few elements take.
  custom.steps.combine = [](void* out, const void* a, const void* b, size_t count) {
    const auto combine = [](Element x, Element y) noexcept { return better<kMax>(x, y); };
    const auto* left = static_cast<const Element*>(a);
    const auto* right = static_cast<const Element*>(b);
    if (count > 4) {
      detail::map<Element>(combine, out, count, left, right);
      return;
    }
    for (size_t i = 0; i < count; ++i) {
      const Element best = combine(detail::readAt(left, i), detail::readAt(right, i));
      copyFields<Value, Index>(static_cast<Element*>(out) + i, &best, 1);
    }
  };
  if constexpr (kPadded) {
    custom.steps.load = [](void* out, const void* in, size_t count, double /*factor*/) {
      copyFields<Value, Index>(out, in, count);
    };
    custom.steps.finish = [](void* out, const void* in, size_t count, size_t /*ranks*/) {
      copyFields<Value, Index>(out, in, count);
    };
  }
  custom.name = kMax ? "MPI_MAXLOC" : "MPI_MINLOC";
  custom.id =
      detail::ownId(kMax ? OwnReducer::maxLocation : OwnReducer::minLocation, variant, kPadded);
  return Reduction(custom);
}

template <typename Value, typename Index>
PairType pairType(MPI_Datatype handle) {
  constexpr auto kVariant = static_cast<uint8_t>(2 * static_cast<int>(dataTypeOf<Value>) +
                                                 (std::floating_point<Index> ? 1 : 0));
  static const Reduction max = makeReduction<true, Value, Index>(kVariant);
  static const Reduction min = makeReduction<false, Value, Index>(kVariant);
  return {handle, sizeof(Value) + sizeof(Index), sizeof(Pair<Value, Index>), max, min};
}

}  // namespace

std::span<const PairType> pairTypes() {
  static const std::array types{
      pairType<double, int>(MPI_DOUBLE_INT), pairType<float, int>(MPI_FLOAT_INT),
      pairType<long, int>(MPI_LONG_INT),     pairType<int, int>(MPI_2INT),
      pairType<short, int>(MPI_SHORT_INT),   pairType<int, int>(MPI_2INTEGER),
      pairType<float, float>(MPI_2REAL),     pairType<double, double>(MPI_2DOUBLE_PRECISION),
  };
  return types;
}

}  // namespace allfold::preload
