// MPI_MAXLOC and MPI_MINLOC, on pairs of a value and an index.
#pragma once

#include <allfold/types.h>

#include <mpi.h>

#include <span>

namespace allfold::preload {

struct PairType {
  MPI_Datatype handle;
  size_t size;  // Without the padding.
  size_t extent;
  Reduction max;
  Reduction min;
};

std::span<const PairType> pairTypes();

}  // namespace allfold::preload
