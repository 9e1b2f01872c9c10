// The fold loop, which Highway compiles once per instruction set.
#include "reduce/kernels.h"

#include <allfold/index.h>

#include <bit>
#include <cstring>
#include <type_traits>

#include "reduce/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "reduce/formats-inl.h"
#include "reduce/ops-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace allfold::detail::HWY_NAMESPACE {
namespace {

/// Folds sources of type In into Out. If N is 1 or 2, there are exactly N sources, and otherwise
/// from 3 to N.
template <class Operation, typename In, typename Out, size_t N>
class Fold {
 public:
  static HWY_INLINE void run(const Reducer& self, void* output, const void* const* sources,
                             size_t sourceCount, size_t count) {
    // The arguments are copied to locals, so that the compiler knows that stores to the output
    // cannot change them.
    Sources in;
    in.count = sourceCount;
    if constexpr (kDivides) {
      in.exactInverse = std::has_single_bit(self.ranks);
      in.scale =
          in.exactInverse ? 1 / static_cast<Lane>(self.ranks) : static_cast<Lane>(self.ranks);
    }
#pragma GCC unroll 8
    for (size_t s = 0; s < N; ++s) {
      in.at[s] = has(in, s) ? static_cast<const std::byte*>(sources[s]) : nullptr;
    }
    auto* out = static_cast<std::byte*>(output);
    if (kStep == 1 || count < kStep) {
      for (size_t i = 0; i < count; ++i) {
        storeBytes(result(hn::CappedTag<Lane, 1>(), in, i), out + i * sizeof(Out));
      }
    } else {
      runVectors(out, in, count);
    }
  }

 private:
  using Lane = Format<In>::Lane;
  using Full = hn::ScalableTag<Lane>;
  struct Sources {
    std::array<const std::byte*, N> at;
    size_t count;
    bool exactInverse = false;  // For an average: whether to multiply by `scale`, or divide.
    Lane scale{};
  };
  static constexpr bool kDivides = std::is_same_v<Operation, Average>;

  // Branches on the count cost little, since a call always takes the same ones.
  static HWY_INLINE bool has(const Sources& in, size_t index) {
    return index < 3 || index < in.count;
  }

  template <class D>
  static constexpr bool kAlternate =
      std::is_same_v<In, bfloat16> && std::is_same_v<Out, bfloat16> && hn::MaxLanes(D()) > 1;
  static constexpr size_t kStep = hn::MaxLanes(Full()) * (kAlternate<Full> ? 2 : 1);

  template <class Loader, size_t kFirst, size_t kCount, class D>
  static HWY_INLINE hn::Vec<D> tree(D d, const Sources& in, size_t i) {
    if constexpr (kCount == 1) {
      return Loader::load(d, in.at[kFirst] + i * sizeof(In));
    } else {
      const auto left = tree<Loader, kFirst, kCount / 2>(d, in, i);
      if (!has(in, kFirst + kCount / 2)) {
        return left;
      }
      return Operation::apply(d, left, tree<Loader, kFirst + kCount / 2, kCount / 2>(d, in, i));
    }
  }

  template <class Loader, class D>
  static HWY_INLINE hn::Vec<D> total(D d, const Sources& in, size_t i) {
    const auto value = tree<Loader, 0, N>(d, in, i);
    if constexpr (kDivides) {
      return in.exactInverse ? hn::Mul(value, hn::Set(d, in.scale))
                             : hn::Div(value, hn::Set(d, in.scale));
    } else {
      return value;
    }
  }

  template <class D>
  static HWY_INLINE auto result(D d, const Sources& in, size_t i) {
    if constexpr (kAlternate<D>) {
      return finishAlternateBfloat16(d, total<AlternateBfloat16<false>>(d, in, i),
                                     total<AlternateBfloat16<true>>(d, in, i));
    } else {
      return Format<Out>::finish(d, total<Format<In>>(d, in, i));
    }
  }

  // The first and the last vector are handled separately and may overlap the loop's range. That
  // lets the loop store to aligned addresses, and leaves no scalar tail. Both are computed before
  // the loop, because `out` may be a source.
  static HWY_INLINE void runVectors(std::byte* out, const Sources& in, size_t count) {
    const Full d;
    const size_t last = count - kStep;
    const auto head = result(d, in, 0);
    const auto tail = result(d, in, last);
    size_t i = kStep - reinterpret_cast<uintptr_t>(out) / sizeof(Out) % kStep;
    // Only the plainest loops are short enough to gain from unrolling.
    if constexpr (N == 2 && std::is_same_v<In, Out>) {
      constexpr size_t kUnroll = 8;
      for (; i + (kUnroll - 1) * kStep < last; i += kUnroll * kStep) {
#pragma GCC unroll 8
        for (size_t j = 0; j < kUnroll * kStep; j += kStep) {
          storeBytes(result(d, in, i + j), out + (i + j) * sizeof(Out));
        }
      }
    }
    for (; i < last; i += kStep) {
      storeBytes(result(d, in, i), out + i * sizeof(Out));
    }
    storeBytes(head, out);
    storeBytes(tail, out + last * sizeof(Out));
  }
};

template <class Operation, typename In, typename Out>
void kernel(const Reducer& self, void* out, const void* const* sources, size_t sourceCount,
            size_t count) {
  if (sourceCount == 2) {
    Fold<Operation, In, Out, 2>::run(self, out, sources, sourceCount, count);
  } else if (sourceCount > 2) {
    Fold<Operation, In, Out, kKernelSources>::run(self, out, sources, sourceCount, count);
  } else if constexpr (std::is_same_v<In, Out> && !std::is_same_v<Operation, Average>) {
    std::memmove(out, sources[0], count * sizeof(Out));
  } else {
    Fold<Operation, In, Out, 1>::run(self, out, sources, sourceCount, count);
  }
}

template <class Operation, typename T>
Reducer makeReducer() {
  if constexpr (std::is_integral_v<T> && std::is_signed_v<T> && Operation::kSignless) {
    return makeReducer<Operation, std::make_unsigned_t<T>>();
  } else {
    using P = Format<T>::Lane;
    return {sizeof(T),
            sizeof(P),
            {{{kernel<Operation, T, T>, kernel<Operation, T, P>},
              {kernel<Operation, P, T>, kernel<Operation, P, P>}}}};
  }
}

/// The kernel for elements that consist of kParts independent values of T: complex numbers, and
/// integers under a bitwise operation.
template <class Operation, typename T, size_t kParts>
void partsKernel(const Reducer& self, void* out, const void* const* sources, size_t sourceCount,
                 size_t count) {
  kernel<Operation, T, T>(self, out, sources, sourceCount, count * kParts);
}

template <class Operation, typename... Types>
void fillColumn(KernelTable& table) {
  ((table.at(dataTypeOf<Types>, Operation::kOp) = makeReducer<Operation, Types>()), ...);
}

template <class Operation, typename... Types>
void fillBitwise(KernelTable& table) {
  ((table.at(dataTypeOf<Types>, Operation::kOp) =
        Reducer::uniform(sizeof(Types), partsKernel<Operation, uint8_t, sizeof(Types)>)),
   ...);
}

template <typename... Integers>
void fillIntegers(KernelTable& table) {
  fillColumn<Sum, Integers...>(table);
  fillColumn<Product, Integers...>(table);
  fillColumn<Max, Integers...>(table);
  fillColumn<Min, Integers...>(table);
  fillBitwise<BitAnd, Integers...>(table);
  fillBitwise<BitOr, Integers...>(table);
  fillBitwise<BitXor, Integers...>(table);
}

/// Makes the average's reducer from the sum's, by replacing the two kernels that write finished
/// elements with ones that also divide.
void fillAverage(KernelTable& table, DataType type, Reducer::Kernel ofElements,
                 Reducer::Kernel ofPartials) {
  Reducer& average = table.at(type, Op::avg) = table.at(type, Op::sum);
  average.kernels[0][0] = ofElements;
  average.kernels[1][0] = ofPartials;
  average.refoldable = false;
}

template <typename T>
void fillFloat(KernelTable& table) {
  fillColumn<Sum, T>(table);
  fillColumn<Product, T>(table);
  fillColumn<Max, T>(table);
  fillColumn<Min, T>(table);
  fillAverage(table, dataTypeOf<T>, kernel<Average, T, T>,
              kernel<Average, typename Format<T>::Lane, T>);
  if constexpr (std::is_floating_point_v<T>) {
    constexpr DataType kComplex = dataTypeOf<std::complex<T>>;
    table.at(kComplex, Op::sum) = Reducer::uniform(2 * sizeof(T), partsKernel<Sum, T, 2>);
    fillAverage(table, kComplex, partsKernel<Average, T, 2>, partsKernel<Average, T, 2>);
  }
}

void fillTable(KernelTable& table) {
  fillIntegers<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>(table);
  fillFloat<float16>(table);
  fillFloat<bfloat16>(table);
  fillFloat<float>(table);
  fillFloat<double>(table);
}

}  // namespace
}  // namespace allfold::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace allfold::detail {

Isa chooseTarget(Isa cap) {
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  for (const auto& [isa, bit] : {std::pair<Isa, int64_t>{Isa::avx512, HWY_AVX3},
                                 {Isa::avx2, HWY_AVX2},
                                 {Isa::neon, HWY_NEON}}) {
    if (isa <= cap && (usable & bit) != 0) {
      return isa;
    }
  }
  return Isa::portable;
}

void addFoldKernels(KernelTable& table) {
  ALLFOLD_FOR_ISA(table.isa, fillTable)(table);
}

}  // namespace allfold::detail
#endif
