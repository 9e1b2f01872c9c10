// The operations, each written once for every instruction set. Included once per Highway target.
#if defined(ALLFOLD_REDUCE_OPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ALLFOLD_REDUCE_OPS_INL_H
#undef ALLFOLD_REDUCE_OPS_INL_H
#else
#define ALLFOLD_REDUCE_OPS_INL_H
#endif

#include <allfold/types.h>

#include <hwy/highway.h>

#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace allfold::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// An operation sets kSignless if signed integers give the same bits as unsigned ones, so that both
// can share the unsigned kernels.

struct Sum {
  static constexpr Op kOp = Op::sum;
  static constexpr bool kSignless = true;

  template <class D, class V>
  static HWY_INLINE V apply(D /*d*/, V a, V b) {
    return hn::Add(a, b);
  }
};

/// A sum that the kernel divides by the number of ranks before it rounds.
struct Average : Sum {};

struct Product {
  static constexpr Op kOp = Op::product;
  static constexpr bool kSignless = true;

  template <class D, class V>
  static HWY_INLINE V apply(D d, V a, V b) {
    using T = hn::TFromD<D>;
    if constexpr (std::is_integral_v<T> && hn::MaxLanes(D()) == 1) {
      return hn::Set(d, static_cast<T>(uint64_t{hn::GetLane(a)} * hn::GetLane(b)));
    } else if constexpr (sizeof(T) == 1) {
      // x86 has no byte multiply: the even bytes and the odd bytes each take a 16-bit one.
      const hn::Repartition<uint16_t, D> pairs;
      const auto low = hn::Set(pairs, 0xff);
      const auto x = hn::BitCast(pairs, a);
      const auto y = hn::BitCast(pairs, b);
      const auto odd = hn::Mul(hn::ShiftRight<8>(x), hn::AndNot(low, y));
      return hn::BitCast(d, hn::OrAnd(odd, low, hn::Mul(x, y)));
    } else {
      return hn::Mul(a, b);
    }
  }
};

struct BitAnd {
  static constexpr Op kOp = Op::bitAnd;

  template <class D, class V>
  static HWY_INLINE V apply(D /*d*/, V a, V b) {
    return hn::And(a, b);
  }
};

struct BitOr {
  static constexpr Op kOp = Op::bitOr;

  template <class D, class V>
  static HWY_INLINE V apply(D /*d*/, V a, V b) {
    return hn::Or(a, b);
  }
};

struct BitXor {
  static constexpr Op kOp = Op::bitXor;

  template <class D, class V>
  static HWY_INLINE V apply(D /*d*/, V a, V b) {
    return hn::Xor(a, b);
  }
};

// For floats, Max and Min compare and select explicitly, because the hardware's instructions drop
// NaN and ignore the sign of zero. Operands that compare equal differ at most in the sign of zero,
// which And settles for Max and Or for Min.

struct Max {
  static constexpr Op kOp = Op::max;
  static constexpr bool kSignless = false;

  template <class D, class V>
  static HWY_INLINE V apply(D /*d*/, V a, V b) {
    if constexpr (std::is_integral_v<hn::TFromD<D>>) {
      return hn::Max(a, b);
    } else {
      const V unequal = hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
      return hn::IfThenElse(hn::Eq(a, b), hn::And(a, b), unequal);
    }
  }
};

struct Min {
  static constexpr Op kOp = Op::min;
  static constexpr bool kSignless = false;

  template <class D, class V>
  static HWY_INLINE V apply(D /*d*/, V a, V b) {
    if constexpr (std::is_integral_v<hn::TFromD<D>>) {
      return hn::Min(a, b);
    } else {
      const V unequal = hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
      return hn::IfThenElse(hn::Eq(a, b), hn::Or(a, b), unequal);
    }
  }
};

}  // namespace allfold::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
