// Defines the symbols that the preload stands in for.
//
// A handle is a pointer in one family of MPIs and an int in the other. So the functions take bare
// words, which reach another MPI than the preload's as they came.
#pragma once

#include <allfold/config.h>

#include <mpi.h>

#include <cstdint>
#include <type_traits>

#include "preload/other_mpi.h"

namespace allfold::preload {

using Word = uintptr_t;

template <typename T>
T fromWord(Word word) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<T>(word);  // NOLINT(performance-no-int-to-ptr)
  } else {
    return static_cast<T>(word);
  }
}

/// Calls `own` with the arguments that `mpi` takes.
template <typename... Parameters, typename... Words>
[[gnu::always_inline]] inline int enter(int (*mpi)(Parameters...), auto own, Words... words) {
  if (runsUnderOtherMpi) [[unlikely]] {
    return reinterpret_cast<int (*)(Words...)>(reinterpret_cast<void (*)()>(mpi))(words...);
  }
  return own(fromWord<Parameters>(words)...);
}

}  // namespace allfold::preload

// NOLINTBEGIN(bugprone-macro-parentheses): they are types and names.
#define ALLFOLD_LIST_0(type)
#define ALLFOLD_LIST_1(type) type a1
#define ALLFOLD_LIST_2(type) ALLFOLD_LIST_1(type), type a2
#define ALLFOLD_LIST_3(type) ALLFOLD_LIST_2(type), type a3
#define ALLFOLD_LIST_4(type) ALLFOLD_LIST_3(type), type a4
#define ALLFOLD_LIST_5(type) ALLFOLD_LIST_4(type), type a5
#define ALLFOLD_LIST_6(type) ALLFOLD_LIST_5(type), type a6
#define ALLFOLD_LIST_7(type) ALLFOLD_LIST_6(type), type a7
#define ALLFOLD_LIST_8(type) ALLFOLD_LIST_7(type), type a8
#define ALLFOLD_LIST_9(type) ALLFOLD_LIST_8(type), type a9
#define ALLFOLD_LIST_10(type) ALLFOLD_LIST_9(type), type a10

/// Exports MPI_<name>, which has `arity` parameters and runs the callable after that.
#define ALLFOLD_EXPORT(name, arity, ...)                                                  \
  extern "C" ALLFOLD_API int allfold##name(ALLFOLD_LIST_##arity(Word)) asm("MPI_" #name); \
  int allfold##name(ALLFOLD_LIST_##arity(Word)) {                                         \
    return enter(PMPI_##name, __VA_ARGS__, ALLFOLD_LIST_##arity());                       \
  }
// NOLINTEND(bugprone-macro-parentheses)
