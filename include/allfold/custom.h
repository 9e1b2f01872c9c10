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
/// Both forms are elementwise: out[i] may depend on a[i] and b[i] alone. A block function is called
/// on pieces of the buffer of any length, and is not told their offsets. A parameter that cannot
/// hold every T, such as an int for a double, does not compile.
///
/// `combine` is called as const, from any thread. Names ignore case, spaces, hyphens and
/// underscores, and a name that is already taken is an error. Every rank must give a name the same
/// meaning.
template <typename T, typename Combine>
Reduction registerReducer(std::string_view name, Commutes commutes, Combine combine) {
  return detail::addReducer(name, detail::makeCustom<T>(commutes, std::move(combine)));
}

/// Registers a reducer with an accumulator type A. `load` converts each element to A, `combine`
/// works on values of A, and `finish` converts the total back:
///
///     load:    A(T element)
///     finish:  T(A total)  or  T(A total, size_t ranks)
template <typename T, typename Load, typename Combine, typename Finish>
Reduction registerReducer(std::string_view name, Commutes commutes, Load load, Combine combine,
                          Finish finish) {
  return detail::addReducer(name, detail::makeCustom<T>(commutes, std::move(load),
                                                        std::move(combine), std::move(finish)));
}

/// Registers an operation that treats a whole buffer, of any length, as one value, such as Adasum
/// or a top-k merge. Only allreduce and reduce on host memory accept it. They apply it in the fixed
/// reduction order of docs/numerics.md, so it need not be associative. `combine` leaves its result
/// in `left`, which comes from the lower ranks:
///
///     void(std::span<T> left, std::span<const T> right)
template <typename T, typename Combine>
Reduction registerBufferReducer(std::string_view name, Commutes commutes, Combine combine) {
  return detail::addReducer(name, detail::makeBufferCustom<T>(commutes, std::move(combine)));
}

/// Returns the reducer that was registered as `name`. An unknown name throws an error that lists
/// the known ones.
ALLFOLD_API Reduction findReducer(std::string_view name);

/// Loads a shared library that defines ALLFOLD_REDUCERS(), and returns the reducers that it
/// registers. The library stays loaded, and loading it again only returns the same list. A library
/// that was built with incompatible allfold headers, or another C++ ABI, is refused.
ALLFOLD_API std::vector<Reduction> loadReducers(const std::filesystem::path& library);

}  // namespace allfold

/// Every library that includes this header exports its own copy of this function. loadReducers()
/// calls that copy to check that the library is binary compatible.
extern "C" [[gnu::used]] ALLFOLD_API inline uint64_t allfoldReducerLayout() {
  return allfold::detail::kReducerLayout;
}

/// Starts the function of a shared library that registers its reducers: ALLFOLD_REDUCERS() { ... }
#define ALLFOLD_REDUCERS() extern "C" ALLFOLD_API void allfoldRegisterReducers()
