// Turns scalar functions into loops over buffers. Not for direct use.
#pragma once

#include <allfold/config.h>
#include <allfold/types.h>

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>

namespace allfold::detail {

/// A reduction as separate passes, which the library runs on blocks that stay in L1.
struct Steps {
  using Combine = std::function<void(void* out, const void* a, const void* b, size_t count)>;
  using Load = std::function<void(void* out, const void* in, size_t count, double factor)>;
  using Finish = std::function<void(void* out, const void* in, size_t count, size_t ranks)>;

  size_t elementSize = 0;
  size_t partialSize = 0;
  Combine combine{};       // Combines partial results. `out` may be `a`.
  bool outMayBeB = false;  // Whether combine's `out` may also be `b`.
  Load load{};             // Converts elements to partial results. Empty if they are the same.
  Finish finish{};         // Converts partial results to elements. Empty if they are the same.
  /// Optional: load, combine and finish for two ranks, in one pass. `out` may be `a` or `b`.
  Combine wholePair{};

  /// Whether the steps run in the caller's floating-point modes instead of the default ones. A
  /// function that was written for MPI or Gloo expects that.
  bool keepsFloatModes = false;
};

struct DeviceFold;

/// Everything that the library knows about a custom reducer.
struct Custom {
  Steps steps{};
  bool commutes = false;
  bool mayThrow = false;
  std::optional<DataType> type{};
  const std::type_info* element = nullptr;
  /// For a stateless reducer, its combine step as a plain function:
  /// void(T* inOut, const T* in, size_t count).
  void (*bare)() = nullptr;
  std::function<int(const DeviceFold&)> launch{};  // Starts its CUDA kernel, if it has one.
  void (*bareOnDevice)() = nullptr;                // As `bare`, with a cudaStream_t.
  /// Set for a reducer that takes whole buffers. `steps` then holds only the sizes.
  std::function<void(void* left, const void* right, size_t count)> combineWholeBuffers{};
  std::string name{};
  uint32_t id = 0;  // Identifies the reducer in the signature that ranks compare.
};

/// Identifies the binary layout that a library of reducers was compiled with. Raise the first
/// number when Custom, Steps, Reduction or DeviceFold change. The sizes detect another standard
/// library, or another ABI mode of the same one.
inline constexpr uint64_t kReducerLayout =
    uint64_t{3} << 48 | sizeof(Custom) << 32 | sizeof(Steps) << 16 | sizeof(std::string);

ALLFOLD_API Reduction addReducer(std::string_view name, Custom custom);

/// Whether the reduction comes from registerBufferReducer().
ALLFOLD_API bool takesWholeBuffers(const Reduction& reduction) noexcept;

/// Whether the CPU has AVX2 and ALLFOLD_ISA allows it.
ALLFOLD_API bool usesAvx2();

#ifndef __clang__
// An alias with aligned(1) is not enough: GCC still copies a struct with aligned moves.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpacked-not-aligned"
#pragma pack(push, 1)
template <typename T>
struct Unaligned {
  T value;
};
#pragma pack(pop)
#pragma GCC diagnostic pop
#endif

template <typename T>
[[gnu::always_inline]] inline T readAt(const T* values, size_t index) {
#ifdef __clang__
  std::array<std::byte, sizeof(T)> bytes;
  std::memcpy(&bytes, static_cast<const void*>(values + index), sizeof(T));
  return std::bit_cast<T>(bytes);
#else  // GCC does not vectorise a struct that is read as bytes.
  alignas(T) const Unaligned<T> copy = reinterpret_cast<const Unaligned<T>*>(values)[index];
  return copy.value;
#endif
}

// The loop of map(). It works in groups of a fixed size, which vectorise even at -O2. The compiler
// must also know that a store cannot change a later load: GCC is told so by a pragma, and Clang
// sees it because a group's results are stored last.
template <typename Out, typename Function, typename... In>
[[gnu::always_inline]] inline void mapGroups(const Function& function, void* output, size_t count,
                                             const In*... in) {
  constexpr size_t kGroup =
      std::max<size_t>(128 / std::max({sizeof(Out), sizeof(In)...}), sizeof(Out) <= 16 ? 32 : 1);
  auto* out = static_cast<std::byte*>(output);
  size_t i = 0;
  if constexpr (std::semiregular<Out>) {
    for (; i + kGroup <= count; i += kGroup) {
#if defined(__clang__) || defined(__CUDACC__)
      std::array<Out, kGroup> results;
      for (size_t j = 0; j < kGroup; ++j) {
        results[j] = static_cast<Out>(function(readAt(in, i + j)...));
      }
      std::memcpy(out + i * sizeof(Out), results.data(), sizeof(results));
#else
#pragma GCC ivdep
#pragma GCC unroll 4
      for (size_t j = 0; j < kGroup; ++j) {
        alignas(Out) const Unaligned<Out> result{static_cast<Out>(function(readAt(in, i + j)...))};
        static_cast<Unaligned<Out>*>(output)[i + j] = result;
      }
#endif
    }
  }
  for (; i < count; ++i) {
    const auto result = static_cast<Out>(function(readAt(in, i)...));
    std::memcpy(out + i * sizeof(Out), &result, sizeof(Out));
  }
}

#ifdef __x86_64__
// There is no AVX-512 version, because that target also enables FMA, which could change the
// results.
template <typename Out, typename Function, typename... In>
[[gnu::target("avx2"), gnu::flatten]] void mapWithAvx2(const Function& function, void* out,
                                                       size_t count, const In*... in) {
  mapGroups<Out>(function, out, count, in...);
}
#endif

// This is separate from map(), because a flattened function may not call a function that is
// compiled for a wider instruction set.
template <typename Out, typename Function, typename... In>
[[gnu::flatten]] void mapPortably(const Function& function, void* out, size_t count,
                                  const In*... in) {
  mapGroups<Out>(function, out, count, in...);
}

/// Sets out[i] = function(in[i]...), at any alignment. `out` may be the same buffer as an input
/// whose elements have the same size.
template <typename Out, typename Function, typename... In>
void map(const Function& function, void* out, size_t count, const In*... in) {
#ifdef __x86_64__
  if (usesAvx2()) {
    mapWithAvx2<Out>(function, out, count, in...);
    return;
  }
#endif
  mapPortably<Out>(function, out, count, in...);
}

template <typename Combine, typename T>
concept OnBlocks = !std::is_invocable_v<const Combine&, T, T>;

/// Whether To can hold every value of From.
template <typename From, typename To>
constexpr bool convertsExactly() {
  if constexpr (std::is_arithmetic_v<From> && std::is_arithmetic_v<To>) {
    using Source = std::numeric_limits<From>;
    using Target = std::numeric_limits<To>;
    return Target::digits >= Source::digits && (Source::is_integer || !Target::is_integer) &&
           (Target::is_signed || !Source::is_signed);
  } else {
    return requires(From value) { To{value}; };
  }
}

template <typename Signature>
struct Parameters;

template <typename Result, typename... Types>
struct Parameters<std::function<Result(Types...)>> {
  /// Whether each of the first `count` parameters can hold every value of T.
  template <typename T>
  static constexpr bool takeExactly(size_t count) {
    size_t index = 0;
    return ((index++ >= count || convertsExactly<T, std::remove_cvref_t<Types>>()) && ...);
  }
};

/// Rejects at compile time a function whose parameters would lose information. C++ would otherwise
/// let an (int, int) function take doubles, and drop their fractions. A generic function converts
/// nothing, so it needs no check.
template <typename Function, typename T, size_t kValues>
constexpr void checkParameters() {
  if constexpr (requires(Function function) { std::function{function}; }) {
    using Signature = decltype(std::function{std::declval<Function>()});
    static_assert(Parameters<Signature>::template takeExactly<T>(kValues),
                  "a reducer's function has a parameter that cannot hold every value of the "
                  "element or accumulator type");
  }
}

template <typename T, typename Combine>
void combineBuffers(const Combine& combine, void* out, const void* a, const void* b, size_t count) {
  if constexpr (OnBlocks<Combine, T>) {
    static_assert(
        std::is_invocable_v<const Combine&, T*, const T*, const T*, size_t>,
        "combine must be callable as const, with (T, T) or (T*, const T*, const T*, size_t)");
    combine(static_cast<T*>(out), static_cast<const T*>(a), static_cast<const T*>(b), count);
  } else {
    map<T>(combine, out, count, static_cast<const T*>(a), static_cast<const T*>(b));
  }
}

template <typename T, typename Combine>
void combineStateless(T* inOut, const T* in, size_t count) {
  combineBuffers<T>(Combine{}, inOut, inOut, in, count);
}

template <typename T, typename Combine>
Steps makeSteps(Combine combine) {
  return {sizeof(T), sizeof(T),
          [function = std::move(combine)](void* out, const void* a, const void* b, size_t count) {
            combineBuffers<T>(function, out, a, b, count);
          },
          !OnBlocks<Combine, T>};
}

template <typename Out, typename In, typename Load>
Steps::Load makeLoad(Load load) {
  return [function = std::move(load)](void* out, const void* in, size_t count, double /*factor*/) {
    map<Out>(function, out, count, static_cast<const In*>(in));
  };
}

template <typename Out, typename In, typename Finish>
Steps::Finish makeFinish(Finish finish) {
  return [function = std::move(finish)](void* out, const void* in, size_t count,
                                        [[maybe_unused]] size_t ranks) {
    if constexpr (std::is_invocable_v<const Finish&, In, size_t>) {
      map<Out>([&](In total) { return function(total, ranks); }, out, count,
               static_cast<const In*>(in));
    } else {
      map<Out>(function, out, count, static_cast<const In*>(in));
    }
  };
}

template <typename T>
concept Storable = std::is_trivially_copyable_v<T> && sizeof(T) <= Reduction::kMaxElementSize &&
                   alignof(T) <= Reduction::kMaxAlignment;

template <typename T, typename Accumulator, typename Combine>
Custom describe(bool commutes) {
  static_assert(Storable<T> && Storable<Accumulator>,
                "elements and accumulators must be trivially copyable, of at most 4096 bytes, and "
                "aligned to at most 32");
  using A = Accumulator;
  Custom custom{};
  custom.commutes = commutes;
  custom.element = &typeid(T);
  if constexpr (OnBlocks<Combine, A>) {
    custom.mayThrow = !std::is_nothrow_invocable_v<const Combine&, A*, const A*, const A*, size_t>;
  } else {
    checkParameters<Combine, A, 2>();
    custom.mayThrow = !std::is_nothrow_invocable_v<const Combine&, A, A>;
  }
  if constexpr (Element<T>) {
    custom.type = dataTypeOf<T>;
  }
  return custom;
}

template <typename Combine>
concept Stateless = std::is_empty_v<Combine> && std::is_default_constructible_v<Combine>;

template <typename T, typename Combine>
Custom makeCustom(Commutes commutes, Combine combine) {
  Custom custom = describe<T, T, Combine>(commutes == Commutes::yes);
  if constexpr (Stateless<Combine>) {
    custom.bare = reinterpret_cast<void (*)()>(&combineStateless<T, Combine>);
  }
  custom.steps = makeSteps<T>(std::move(combine));
  return custom;
}

template <typename T, typename Combine>
Custom makeBufferCustom(Commutes commutes, Combine combine) {
  static_assert(std::is_invocable_v<const Combine&, std::span<T>, std::span<const T>>,
                "combine must be callable as const, with (std::span<T>, std::span<const T>)");
  Custom custom =
      describe<T, T, void (*)(T*, const T*, const T*, size_t)>(commutes == Commutes::yes);
  custom.mayThrow = !std::is_nothrow_invocable_v<const Combine&, std::span<T>, std::span<const T>>;
  custom.steps.elementSize = custom.steps.partialSize = sizeof(T);
  custom.combineWholeBuffers = [function = std::move(combine)](void* left, const void* right,
                                                               size_t count) {
    function(std::span<T>(static_cast<T*>(left), count),
             std::span<const T>(static_cast<const T*>(right), count));
  };
  return custom;
}

template <typename T, typename Load, typename Combine, typename Finish>
Custom makeCustom(Commutes commutes, Load load, Combine combine, Finish finish) {
  using Accumulator = std::remove_cvref_t<std::invoke_result_t<const Load&, T>>;
  checkParameters<Load, T, 1>();
  checkParameters<Finish, Accumulator, 1>();
  Custom custom = describe<T, Accumulator, Combine>(commutes == Commutes::yes);
  custom.mayThrow = custom.mayThrow || !std::is_nothrow_invocable_v<const Load&, T> ||
                    !(std::is_nothrow_invocable_v<const Finish&, Accumulator> ||
                      std::is_nothrow_invocable_v<const Finish&, Accumulator, size_t>);
  custom.steps = makeSteps<Accumulator>(std::move(combine));
  custom.steps.elementSize = sizeof(T);
  custom.steps.load = makeLoad<Accumulator, T>(std::move(load));
  custom.steps.finish = makeFinish<T, Accumulator>(std::move(finish));
  return custom;
}

}  // namespace allfold::detail
