// Defines the symbols that the preload stands in for.
//
// The preload defines both MPI_<name> and PMPI_<name>, and so lies below everything else that uses
// MPI's profiling interface: tools, a program's own wrappers, and MPI's Fortran bindings. A tool
// that the loader has put after the preload gets the MPI_ call first, and its PMPI_ call then comes
// back to the preload.
//
// A handle is a pointer in Open MPI and an int in MPICH. So the functions take untyped machine
// words. If the program uses another MPI than the preload was built for, the arguments then reach
// that MPI unchanged.
#pragma once

#include <allfold/config.h>

#include <mpi.h>

#include <cstdint>
#include <type_traits>

#include "preload/next.h"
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

template <typename... Words>
int callWithWords(void* function, Words... words) {
  return reinterpret_cast<int (*)(Words...)>(function)(words...);
}

/// Calls `own` with the function that it may pass the call on to, and that function's arguments.
template <typename... Parameters, typename... Words>
[[gnu::always_inline]] inline int enter(int (*next)(Parameters...), auto own, Words... words) {
  if (runsUnderOtherMpi) [[unlikely]] {
    return callWithWords(reinterpret_cast<void*>(next), words...);
  }
  return own(next, fromWord<Parameters>(words)...);
}

}  // namespace allfold::preload

// NOLINTBEGIN(bugprone-macro-parentheses): they are types and names.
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
#define ALLFOLD_LIST_11(type) ALLFOLD_LIST_10(type), type a11

/// Starts the definition of the function with that symbol. Its parameters are a1, a2 and so on.
#define ALLFOLD_DEFINE(symbol, arity)                                                  \
  extern "C" ALLFOLD_API int allfold##symbol(ALLFOLD_LIST_##arity(Word)) asm(#symbol); \
  int allfold##symbol(ALLFOLD_LIST_##arity(Word))

/// Exports MPI_<name> and PMPI_<name>, with `arity` parameters. The last macro argument is the
/// handler, which enter() calls.
#define ALLFOLD_EXPORT(name, arity, ...) ALLFOLD_EXPORT_AS(MPI_##name, arity, __VA_ARGS__)

/// As ALLFOLD_EXPORT, but takes the name with its prefix.
#define ALLFOLD_EXPORT_AS(symbol, arity, ...)                                   \
  namespace {                                                                   \
  int run##symbol(ALLFOLD_LIST_##arity(Word)) {                                 \
    return enter(ALLFOLD_NEXT(P##symbol), __VA_ARGS__, ALLFOLD_LIST_##arity()); \
  }                                                                             \
  }                                                                             \
  ALLFOLD_DEFINE(P##symbol, arity) {                                            \
    return run##symbol(ALLFOLD_LIST_##arity());                                 \
  }                                                                             \
  ALLFOLD_DEFINE(symbol, arity) {                                               \
    static void* const tool = findTool(#symbol);                                \
    return tool != nullptr ? callWithWords(tool, ALLFOLD_LIST_##arity())        \
                           : run##symbol(ALLFOLD_LIST_##arity());               \
  }
// NOLINTEND(bugprone-macro-parentheses)
