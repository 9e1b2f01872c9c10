// Times a round trip of send and receive between two ranks, in turns with MPI's. Run it under
// mpirun.
#include <allfold/mpi.h>

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <numeric>
#include <span>
#include <vector>

namespace {

constexpr int kTurns = 15;

/// Microseconds for each round trip. Each rank adds one to all values before it sends them back, so
/// no cache keeps a clean copy.
template <typename Send, typename Receive>
double timeTrips(int rank, std::span<uint32_t> values, Send send, Receive receive) {
  const auto trips = static_cast<uint32_t>(std::clamp<size_t>((4 << 20) / values.size(), 2, 2000));
  std::iota(values.begin(), values.end(), rank == 0 ? 1 : 0);
  MPI_Barrier(MPI_COMM_WORLD);
  const auto start = std::chrono::steady_clock::now();
  for (uint32_t trip = 0; trip < trips; ++trip) {
    if (rank == 1) {
      receive();
    }
    for (uint32_t& value : values) {
      ++value;
    }
    send();
    if (rank == 0) {
      receive();
    }
  }
  const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
  for (size_t index = 0; index < values.size(); ++index) {
    if (values[index] != index + 1 + size_t{2} * trips) {
      throw std::runtime_error("a result is wrong");
    }
  }
  return taken.count() / trips;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void run() {
  allfold::Communicator comm = allfold::fromMpi(MPI_COMM_WORLD);
  if (comm.size() != 2) {
    throw std::runtime_error("this takes two ranks");
  }
  const int peer = 1 - comm.rank();
  std::string table =
      fmt::format("{:>10} {:>12} {:>12} {:>9} {:>18} {:>12}\n", "bytes", "allfold, us", "MPI, us",
                  "speed-up", "one buffer shared", "both shared");
  double logarithms = 0;
  int sizes = 0;
  for (size_t bytes = 64; bytes <= 16 << 20; bytes *= 4, ++sizes) {
    std::vector<uint32_t> values(bytes / sizeof(uint32_t));
    const auto count = static_cast<int>(values.size());
    const allfold::SharedBuffer buffer = comm.allocate(bytes);
    const std::span shared(buffer.data<uint32_t>(), values.size());
    const auto timeOurs = [&](std::span<uint32_t> own) {
      return timeTrips(
          comm.rank(), own, [&] { comm.send(own.data(), own.size(), peer); },
          [&] { comm.receive(own.data(), own.size(), peer); });
    };
    std::vector<double> ours;
    std::vector<double> oneShared;
    std::vector<double> bothShared;
    std::vector<double> theirs;
    for (int turn = 0; turn < kTurns; ++turn) {
      ours.push_back(timeOurs(values));
      oneShared.push_back(timeOurs(comm.rank() == 0 ? shared : values));
      bothShared.push_back(timeOurs(shared));
      theirs.push_back(timeTrips(
          comm.rank(), values,
          [&] { MPI_Send(values.data(), count, MPI_UINT32_T, peer, 0, MPI_COMM_WORLD); },
          [&] {
            MPI_Recv(values.data(), count, MPI_UINT32_T, peer, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
          }));
    }
    const double ratio = median(theirs) / median(ours);
    logarithms += std::log(ratio);
    table += fmt::format("{:>10} {:>12.2f} {:>12.2f} {:>9.2f} {:>18.2f} {:>12.2f}\n", bytes,
                         median(ours), median(theirs), ratio, median(theirs) / median(oneShared),
                         median(theirs) / median(bothShared));
  }
  if (comm.rank() == 0) {
    fmt::print("{}\n{}geometric mean {:.2f}\n", comm.describe(), table,
               std::exp(logarithms / sizes));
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
