// Your own reducers. docs/custom-reducers.md is the guide. All functions are thread-safe.
#pragma once

#include <allfold/config.h>
#include <allfold/detail/steps.h>
#include <allfold/error.h>
#include <allfold/types.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace allfold {

/// Whether combine(a, b) equals combine(b, a). If not, `a` always comes from the lower ranks.
enum class Commutes : uint8_t { no, yes };

/// Registers an associative operation on a trivially copyable T, for the life of the process.
/// `combine` is either of
///
///     T(T a, T b)
///     void(T* out, const T* a, const T* b, size_t count)    // `out` may be `a`
///
/// It is called as const, from any thread. Names ignore case, spaces, hyphens and underscores; one
/// that is taken is an error. Every rank must give a name the same meaning.
template <typename T, typename Combine>
Reduction registerReducer(std::string_view name, Commutes commutes, Combine combine) {
  detail::Custom custom = detail::describe<T, T, Combine>(commutes == Commutes::yes);
  if constexpr (std::is_empty_v<Combine> && std::is_default_constructible_v<Combine>) {
    custom.bare = reinterpret_cast<void (*)()>(&detail::combineStateless<T, Combine>);
  }
  custom.steps = detail::makeSteps<T>(std::move(combine));
  return detail::addReducer(name, std::move(custom));
}

/// The same with an accumulator type A, which `combine` then works on:
///
///     load:    A(T element)
///     finish:  T(A total)  or  T(A total, size_t ranks)
template <typename T, typename Load, typename Combine, typename Finish>
Reduction registerReducer(std::string_view name, Commutes commutes, Load load, Combine combine,
                          Finish finish) {
  using Accumulator = std::remove_cvref_t<std::invoke_result_t<const Load&, T>>;
  detail::Custom custom = detail::describe<T, Accumulator, Combine>(commutes == Commutes::yes);
  custom.mayThrow = custom.mayThrow || !std::is_nothrow_invocable_v<const Load&, T> ||
                    !(std::is_nothrow_invocable_v<const Finish&, Accumulator> ||
                      std::is_nothrow_invocable_v<const Finish&, Accumulator, size_t>);
  custom.steps = detail::makeSteps<Accumulator>(std::move(combine));
  custom.steps.elementSize = sizeof(T);
  custom.steps.load = detail::makeLoad<Accumulator, T>(std::move(load));
  custom.steps.finish = detail::makeFinish<T, Accumulator>(std::move(finish));
  return detail::addReducer(name, std::move(custom));
}

/// An unknown name is an error that lists the known ones.
ALLFOLD_API Reduction findReducer(std::string_view name);

/// Loads a shared library that defines ALLFOLD_REDUCERS(), and returns what it registers. The
/// library stays loaded, and loading it again only returns the same list.
ALLFOLD_API std::vector<Reduction> loadReducers(const std::filesystem::path& library);

}  // namespace allfold

/// Starts the function of a shared library that registers its reducers: ALLFOLD_REDUCERS() { ... }
#define ALLFOLD_REDUCERS() extern "C" ALLFOLD_API void allfoldRegisterReducers()
