// The smallest allreduce: mpirun -np 4 build/bin/example_allreduce
#include <allfold/mpi.h>

#include <iostream>
#include <vector>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  allfold::Communicator comm = allfold::fromMpi(MPI_COMM_WORLD);

  std::vector<float> values(1000, static_cast<float>(comm.rank() + 1));
  comm.allreduce(values.data(), values.data(), values.size(), allfold::Op::sum);

  if (comm.rank() == 0) {
    std::cout << "1 + ... + " << comm.size() << " = " << values.back() << '\n';
  }
  MPI_Finalize();
}
