#include <mpi.h>

#include "duel.h"

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) {
    return 2;
  }
  MPI_Init(nullptr, nullptr);
  bench::addKernelDuels();
  bench::addDivmodDuels();
  bench::addExactDuels();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  MPI_Finalize();
}
