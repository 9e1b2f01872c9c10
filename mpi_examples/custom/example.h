// The main() of the examples in this folder. Each runs as mpirun -np 3 build/bin/example_NAME.
#pragma once

#include <allfold/custom.h>
#include <allfold/mpi.h>

#include <iostream>
#include <sstream>

/// The example writes its result to the stream, and returns whether that is the expected one.
inline int runExample(bool (*example)(allfold::Communicator& comm, std::ostream& out)) {
  MPI_Init(nullptr, nullptr);
  allfold::Communicator comm = allfold::fromMpi(MPI_COMM_WORLD);
  std::ostringstream out;
  const bool right = example(comm, out);
  if (comm.rank() == 0) {
    std::cout << out.str() << (right ? "\n" : ", which is WRONG\n");
  }
  MPI_Finalize();
  return right ? 0 : 1;
}
