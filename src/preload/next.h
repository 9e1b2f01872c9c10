// The functions of the libraries that come after the preload.
#pragma once

#include <mpi.h>

namespace allfold::preload {

/// The first definition of the symbol after the preload's.
void* findNext(const char* symbol);

/// As findNext() if the definition belongs to a profiling tool, and null if it is MPI's own.
void* findTool(const char* symbol);

}  // namespace allfold::preload

/// MPI's own PMPI_<name>. The preload must call this for every function that it stands in for,
/// because the plain name leads back to the preload.
#define ALLFOLD_MPI_OWN(name) ALLFOLD_NEXT(PMPI_##name)

#define ALLFOLD_NEXT(symbol)                                           \
  [] {                                                                 \
    static void* const function = allfold::preload::findNext(#symbol); \
    return reinterpret_cast<decltype(&(symbol))>(function);            \
  }()
