// Averages gradients that live on GPUs: mpirun -np 2 build/bin/example_gpu_allreduce
// MPI need not know about CUDA, and ranks may share a GPU.
#include <allfold/cuda.h>
#include <allfold/mpi.h>

#include <iostream>
#include <vector>

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) {
    std::cerr << "CUDA: " << cudaGetErrorString(status) << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

}  // namespace

int main(int argc, char** argv) {
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess) {
    std::cerr << "this machine has no GPU\n";
    return 77;
  }
  MPI_Init(&argc, &argv);
  allfold::Communicator comm = allfold::fromMpi(MPI_COMM_WORLD);
  check(cudaSetDevice(comm.rank() % gpus));

  std::vector host(1 << 20, allfold::bfloat16(static_cast<float>(comm.rank() + 1)));
  const size_t bytes = host.size() * sizeof(host[0]);
  cudaStream_t stream = nullptr;
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  auto* gradients = static_cast<allfold::bfloat16*>(memory);

  check(cudaMemcpyAsync(gradients, host.data(), bytes, cudaMemcpyDefault, stream));
  allfold::cuda::on(comm, stream).allreduce(gradients, gradients, host.size(), allfold::Op::avg);
  check(cudaMemcpyAsync(host.data(), gradients, bytes, cudaMemcpyDefault, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaFree(memory));

  const auto mean = static_cast<float>(host.back());
  if (comm.rank() == 0) {
    std::cout << "the mean of 1 to " << comm.size() << " is " << mean << '\n';
  }
  MPI_Finalize();
  return 2 * mean == static_cast<float>(comm.size() + 1) ? 0 : 1;
}
