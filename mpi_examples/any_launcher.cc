// A job that needs no MPI and no shared folder. Any of these starts it:
//
//   torchrun --standalone --nproc-per-node 3 --no-python any_launcher
//   mpirun -np 3 -x MASTER_ADDR=127.0.0.1 -x MASTER_PORT=29500 any_launcher
//   MASTER_ADDR=node1 MASTER_PORT=29500 srun -n 3 any_launcher
#include <allfold/gloo.h>

#include <iostream>

int main() try {
  allfold::Communicator comm = allfold::fromEnvironment();
  int sum = comm.rank() + 1;
  comm.allreduce(&sum, &sum, 1, allfold::Op::sum);
  if (comm.rank() == 0) {
    std::cout << "1 + ... + " << comm.size() << " = " << sum << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
