// Started by mpirun. With MPI_THREADS set, it asks for MPI_THREAD_MULTIPLE.
#include <allfold/mpi.h>

#include <cstdlib>

#include "ranks/world.h"

namespace allfold::test {

int worldRank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

int worldSize() {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return size;
}

Communicator connect(const Options& options) {
  return fromMpi(MPI_COMM_WORLD, options);
}

}  // namespace allfold::test

int main(int argc, char** argv) {
  using allfold::test::refuses;
  const bool refusedBefore = refuses({"MPI_Init"}, [] { allfold::test::connect(); });
  int level = std::getenv("MPI_THREADS") != nullptr ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  MPI_Init_thread(&argc, &argv, level, &level);
  const int status = allfold::test::runTests(argc, argv);
  const allfold::Communicator outlivesMpi = allfold::test::connect();
  MPI_Finalize();
  const bool refusedAfter = refuses({"MPI_Finalize"}, [] { allfold::mpiOp(allfold::Op::sum); });
  return refusedBefore && refusedAfter ? status : 1;
}
