// A Gloo program that sums float16 gradients, sped up by changing one line:
// mpirun -np 2 build/bin/example_faster_gloo
#include <allfold/gloo.h>
#include <allfold/gloo_mpi.h>

#include <gloo/allreduce.h>
#include <gloo/math.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <vector>

namespace {

using Gradients = std::vector<gloo::float16>;

/// Prints the time of `allreduce` on fresh gradients, and returns whether its sums are right.
template <typename Allreduce>
bool report(const char* title, const gloo::Context& context, Gradients& gradients,
            Allreduce allreduce) {
  std::vector<double> times;
  for (int repeat = 0; repeat < 5; ++repeat) {
    for (gloo::float16& gradient : gradients) {
      gradient.x = allfold::float16(0.5F).bits;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    const auto start = std::chrono::steady_clock::now();
    allreduce();
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    times.push_back(time.count());
  }
  const allfold::float16 sum(0.5F * static_cast<float>(context.size));
  const bool right =
      std::ranges::all_of(gradients, [&](auto value) { return value.x == sum.bits; });
  std::ranges::sort(times);
  if (context.rank == 0) {
    std::cout << title << times[times.size() / 2] << " ms, " << (right ? "right" : "WRONG") << '\n';
  }
  return right;
}

bool run() {
  const auto context = allfold::connectGloo(MPI_COMM_WORLD);
  Gradients gradients(size_t{1} << 20);
  gloo::AllreduceOptions options(context);
  options.setOutput(gradients.data(), gradients.size());

  // The program as it was.
  using Reduce = void (*)(void*, const void*, const void*, size_t);
  options.setReduceFunction(static_cast<Reduce>(gloo::sum<gloo::float16>));
  report("Gloo:                 ", *context, gradients, [&] { gloo::allreduce(options); });

  // The one line.
  options.setReduceFunction(allfold::sum<gloo::float16>);
  const bool reducer =
      report("allfold's reducer:    ", *context, gradients, [&] { gloo::allreduce(options); });

  // One more line brings allfold's algorithms and shared memory too.
  allfold::Communicator comm = allfold::fromGloo(context);
  const bool dropIn = report("and its algorithms:   ", *context, gradients,
                             [&] { allfold::allreduce(comm, options); });
  comm.barrier();
  return reducer && dropIn;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const bool right = run();
  MPI_Finalize();
  return right ? 0 : 1;
}
