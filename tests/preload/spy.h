// A library that lies between the preload and MPI, and counts the calls that are passed on.
#pragma once

#include <mpi.h>

namespace allfold::test {

extern constinit thread_local int passedOn;

/// The test's own operation. Those that the preload makes for itself do not count.
extern MPI_Op currentOperation;

void* findBehindPreload(const char* symbol);

}  // namespace allfold::test

/// PMPI_<name> as it would be without the preload.
#define ALLFOLD_PLAIN(name) \
  reinterpret_cast<decltype(&PMPI_##name)>(allfold::test::findBehindPreload("PMPI_" #name))
