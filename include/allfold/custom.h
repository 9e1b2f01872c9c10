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

/// Registers an associative operation on a trivially copyable T, for the life of the process.
/// `combine` is either of
///
///     T(T a, T b)                                           // a scalar function
///     void(T* out, const T* a, const T* b, size_t count)    // a block function; `out` may be `a`
///
/// Both are elementwise: out[i] may depend on a[i] and b[i] alone. A block function gets a buffer
/// in blocks of any length, and cannot tell where they lie in it. A parameter that cannot hold
/// every T, such as an int for a double, does not compile.
///
/// It is called as const, from any thread. Names ignore case, spaces, hyphens and underscores; one
/// that is taken is an error. Every rank must give a name the same meaning.
template <typename T, typename Combine>
Reduction registerReducer(std::string_view name, Commutes commutes, Combine combine) {
  return detail::addReducer(name, detail::makeCustom<T>(commutes, std::move(combine)));
}

/// The same with an accumulator type A, which `combine` then works on:
///
///     load:    A(T element)
///     finish:  T(A total)  or  T(A total, size_t ranks)
template <typename T, typename Load, typename Combine, typename Finish>
Reduction registerReducer(std::string_view name, Commutes commutes, Load load, Combine combine,
                          Finish finish) {
  return detail::addReducer(name, detail::makeCustom<T>(commutes, std::move(load),
                                                        std::move(combine), std::move(finish)));
}

/// Registers an operation for which a whole buffer is one value, of any length, such as Adasum or a
/// top-k merge. It is for allreduce and reduce on host memory, which apply it in the one order, so
/// it need not be associative. `combine` leaves its result in `left`, which is from the lower
/// ranks:
///
///     void(std::span<T> left, std::span<const T> right)
template <typename T, typename Combine>
Reduction registerBufferReducer(std::string_view name, Commutes commutes, Combine combine) {
  return detail::addReducer(name, detail::makeBufferCustom<T>(commutes, std::move(combine)));
}

/// An unknown name is an error that lists the known ones.
ALLFOLD_API Reduction findReducer(std::string_view name);

/// Loads a shared library that defines ALLFOLD_REDUCERS(), and returns what it registers. The
/// library stays loaded, and loading it again only returns the same list. One that was built for
/// another layout of reducers is refused.
ALLFOLD_API std::vector<Reduction> loadReducers(const std::filesystem::path& library);

}  // namespace allfold

/// For loadReducers(), which asks each library's own copy.
extern "C" [[gnu::used]] ALLFOLD_API inline uint64_t allfoldReducerLayout() {
  return allfold::detail::kReducerLayout;
}

/// Starts the function of a shared library that registers its reducers: ALLFOLD_REDUCERS() { ... }
#define ALLFOLD_REDUCERS() extern "C" ALLFOLD_API void allfoldRegisterReducers()
