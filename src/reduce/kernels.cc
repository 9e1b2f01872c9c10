// The fold loop, which Highway compiles once per instruction set.
#include "reduce/kernels.h"

#include <allfold/index.h>

#include <cstring>
#include <type_traits>

// Only these targets are worth their compile time, and their float16 conversions are exact.
#define HWY_DISABLED_TARGETS (~(HWY_SCALAR | HWY_NEON | HWY_AVX2 | HWY_AVX3))
#define HWY_BROKEN_EMU128 1
#define HWY_COMPILE_ALL_ATTAINABLE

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

/// Folds sources of type In into Out: exactly N, or 3 to N if N is more than that.
template <class Operation, typename In, typename Out, size_t N>
class Fold {
 public:
  static HWY_INLINE void run(void* output, const void* const* sources, size_t sourceCount,
                             size_t count) {
    // Local copies, which the compiler knows that the stores cannot change.
    Sources in;
    in.count = sourceCount;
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
  using Lane = typename Format<In>::Lane;
  using Full = hn::ScalableTag<Lane>;
  struct Sources {
    const std::byte* at[N];
    size_t count;
  };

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

  template <class D>
  static HWY_INLINE auto result(D d, const Sources& in, size_t i) {
    if constexpr (kAlternate<D>) {
      return finishAlternateBfloat16(d, tree<AlternateBfloat16<false>, 0, N>(d, in, i),
                                     tree<AlternateBfloat16<true>, 0, N>(d, in, i));
    } else {
      return Format<Out>::finish(d, tree<Format<In>, 0, N>(d, in, i));
    }
  }

  // The first and the last vector overlap the loop's, which lets the loop store to aligned
  // addresses and leaves no tail. They are computed first, since `out` may be a source.
  static HWY_INLINE void runVectors(std::byte* out, const Sources& in, size_t count) {
    const Full d;
    const size_t last = count - kStep;
    const auto head = result(d, in, 0);
    const auto tail = result(d, in, last);
    size_t i = kStep - reinterpret_cast<uintptr_t>(out) / sizeof(Out) % kStep;
    if constexpr (N == 2) {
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
void kernel(const Reducer& /*self*/, void* out, const void* const* sources, size_t sourceCount,
            size_t count) {
  if (sourceCount == 2) {
    Fold<Operation, In, Out, 2>::run(out, sources, sourceCount, count);
  } else if (sourceCount > 2) {
    Fold<Operation, In, Out, kKernelSources>::run(out, sources, sourceCount, count);
  } else if constexpr (std::is_same_v<In, Out>) {
    std::memmove(out, sources[0], count * sizeof(Out));
  } else {
    Fold<Operation, In, Out, 1>::run(out, sources, sourceCount, count);
  }
}

template <class Operation, typename T>
Reducer makeReducer() {
  if constexpr (std::is_integral_v<T> && std::is_signed_v<T> && Operation::kSignless) {
    return makeReducer<Operation, std::make_unsigned_t<T>>();
  } else {
    using P = typename Format<T>::Lane;
    return {sizeof(T),
            sizeof(P),
            {{{kernel<Operation, T, T>, kernel<Operation, T, P>},
              {kernel<Operation, P, T>, kernel<Operation, P, P>}}}};
  }
}

template <class Operation, typename... Types>
void fillColumn(ReducerTable& table) {
  ((table[static_cast<size_t>(dataTypeOf<Types>)][static_cast<size_t>(Operation::kOp)] =
        makeReducer<Operation, Types>()),
   ...);
}

template <class... Operations>
void fillColumns(ReducerTable& table) {
  (fillColumn<Operations, int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t,
              float16, bfloat16, float, double>(table),
   ...);
}

HWY_INLINE void claimLine(const std::byte* line) {
#ifdef __x86_64__
  asm volatile("prefetchw %0" : : "m"(*line));  // The builtin needs a flag to emit this one.
#else
  __builtin_prefetch(line, 1);
#endif
}

HWY_INLINE void copyLine(std::byte* to, const std::byte* from) {
  const hn::ScalableTag<uint64_t> d;
  constexpr size_t kVectorBytes = hn::MaxLanes(d) * sizeof(uint64_t);
#pragma GCC unroll 8
  for (size_t i = 0; i < kCacheLineBytes; i += kVectorBytes) {
    storeBytes(loadBytes(d, from + i), to + i);
  }
}

// The first line and the last two overlap the loop's, which then stores whole aligned lines.
void copy(std::byte* to, const std::byte* from, size_t bytes, std::span<const std::byte> claim) {
  constexpr size_t kLine = kCacheLineBytes;
  copyLine(to, from);
  for (size_t i = kLine - reinterpret_cast<uintptr_t>(to) % kLine; i + 2 * kLine < bytes;
       i += 2 * kLine) {
    if (i + kLine <= claim.size()) {
      claimLine(&claim[i - 1]);
      claimLine(&claim[i - 1 + kLine]);
    }
    copyLine(to + i, from + i);
    copyLine(to + i + kLine, from + i + kLine);
  }
  copyLine(to + bytes - 2 * kLine, from + bytes - 2 * kLine);
  copyLine(to + bytes - kLine, from + bytes - kLine);
}

void fillTable(KernelTable& table) {
  fillColumns<Sum, Product, Max, Min>(table.reducers);
  table.copy = copy;
}

}  // namespace
}  // namespace allfold::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace allfold::detail {

// Chosen here and not by HWY_DYNAMIC_DISPATCH, whose cap would bind every user of Highway in the
// process.
Isa fillHighwayTable(Isa cap, KernelTable& table) {
  struct Target {
    Isa isa;
    int64_t bit;
    void (*fill)(KernelTable&);
  };
  const std::array targets{
      Target{Isa::avx512, HWY_AVX3, HWY_CHOOSE_AVX3(fillTable)},
      Target{Isa::avx2, HWY_AVX2, HWY_CHOOSE_AVX2(fillTable)},
      Target{Isa::neon, HWY_NEON, HWY_CHOOSE_NEON(fillTable)},
  };
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  for (const Target& target : targets) {
    if (target.isa <= cap && (usable & target.bit) != 0) {
      target.fill(table);
      return target.isa;
    }
  }
  N_SCALAR::fillTable(table);
  return Isa::portable;
}

}  // namespace allfold::detail
#endif
