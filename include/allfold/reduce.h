// SIMD reducers on local buffers.
//
// Buffers may have any alignment and count, and `out` may be any of the inputs. A null pointer
// (unless count is 0), a partial overlap of `out` with an input, a size that overflows and a typed
// pointer that contradicts the reduction throw allfold::Error before anything is written. All
// functions are thread-safe.
#pragma once

#include <allfold/config.h>
#include <allfold/detail/operands.h>
#include <allfold/error.h>
#include <allfold/half.h>
#include <allfold/types.h>
#include <allfold/view.h>

#include <cstddef>
#include <initializer_list>
#include <span>
#include <string_view>
#include <type_traits>

namespace allfold {

/// Folds one or more sources into `out` in one pass over memory, with the order and the single
/// rounding of an allreduce in which rank i holds sources[i].
ALLFOLD_API void fold(detail::Output out, std::span<const void* const> sources, size_t count,
                      const Reduction& reduction);

template <Element T>
void fold(T* out, std::span<const std::type_identity_t<T>* const> sources, size_t count, Op op) {
  fold(out, {reinterpret_cast<const void* const*>(sources.data()), sources.size()}, count,
       Reduction(dataTypeOf<T>, op));
}

template <Element T>
void fold(T* out, std::initializer_list<const std::type_identity_t<T>*> sources, size_t count,
          Op op) {
  fold(out, std::span(sources.begin(), sources.size()), count, op);
}

/// Folds strided views, which must all have the same number of elements.
ALLFOLD_API void fold(const detail::OutputView& out, std::span<const View<const void>> sources,
                      const Reduction& reduction);

/// out[i] = a[i] op b[i]: a fold of two sources.
ALLFOLD_API void combine(detail::Output out, detail::Input a, detail::Input b, size_t count,
                         DataType type, Op op);

// sum, product, max and min have the signature of Gloo's reduce functions. They are never
// overloaded, so that `sum<T>` converts to a std::function without a cast.

template <Element T>
void sum(void* out, const void* a, const void* b, size_t count) {
  combine(out, a, b, count, dataTypeOf<T>, Op::sum);
}

template <Element T>
void product(void* out, const void* a, const void* b, size_t count) {
  combine(out, a, b, count, dataTypeOf<T>, Op::product);
}

template <Element T>
void max(void* out, const void* a, const void* b, size_t count) {
  combine(out, a, b, count, dataTypeOf<T>, Op::max);
}

template <Element T>
void min(void* out, const void* a, const void* b, size_t count) {
  combine(out, a, b, count, dataTypeOf<T>, Op::min);
}

/// The instruction set that the reducers use: portable, neon, avx2, avx512 or avx512fp16.
/// It is the best that the CPU has and ALLFOLD_ISA allows, chosen at first use.
ALLFOLD_API std::string_view instructionSet();

}  // namespace allfold
