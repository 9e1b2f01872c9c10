// Times fromGloo() and split() beside a second Gloo context, in turns. Run it under mpirun.
#include <allfold/gloo_mpi.h>

#include <fmt/format.h>
#include <gloo/barrier.h>
#include <gloo/rendezvous/context.h>

#include <algorithm>
#include <chrono>
#include <iostream>

namespace {

/// The milliseconds that the slowest rank takes to make something, and to see that it works.
template <typename Make>
double timeToMake(const std::shared_ptr<gloo::Context>& context, Make make) {
  MPI_Barrier(MPI_COMM_WORLD);
  const auto start = std::chrono::steady_clock::now();
  [[maybe_unused]] const auto made = make();
  double taken =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  gloo::BarrierOptions all(context);
  gloo::barrier(all);  // A rank that waited in MPI would keep a core from those that still work.
  MPI_Allreduce(MPI_IN_PLACE, &taken, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return taken;
}

allfold::Communicator checked(allfold::Communicator comm) {
  int ranks = 1;
  comm.allreduce(&ranks, &ranks, 1, allfold::Op::sum);
  if (ranks != comm.size()) {
    throw std::runtime_error("a result is wrong");
  }
  return comm;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void run() {
  constexpr int kTurns = 5;
  const std::shared_ptr<gloo::Context> context = allfold::connectGloo(MPI_COMM_WORLD);
  gloo::rendezvous::ContextFactory factory(context);  // Gloo's fastest way to another context.
  std::vector<double> second;
  std::vector<double> first;
  std::vector<double> split;
  for (int turn = 0; turn < kTurns; ++turn) {
    second.push_back(
        timeToMake(context, [&] { return factory.makeContext(context->getDevice()); }));
    first.push_back(timeToMake(context, [&] { return checked(allfold::fromGloo(context)); }));
    allfold::Communicator parent = allfold::fromGloo(context);
    split.push_back(timeToMake(context, [&] { return checked(parent.split(0, 0)); }));
  }
  if (context->rank == 0) {
    fmt::print(
        "{} ranks: a second Gloo context {:.3g} ms; fromGloo {:.3g} ms, {:.2f} times that; "
        "split {:.3g} ms\n",
        context->size, median(second), median(first), median(first) / median(second),
        median(split));
  }
}

}  // namespace

int main() {
  MPI_Init(nullptr, nullptr);
  try {
    run();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  return MPI_Finalize();
}
