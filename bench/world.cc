#include "world.h"

#if ALLFOLD_BENCH_MPI
#include <allfold/mpi.h>
#endif
#if ALLFOLD_BENCH_GLOO
#include <allfold/gloo.h>

#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>
#endif
#if ALLFOLD_BENCH_MPI && ALLFOLD_BENCH_GLOO
#include <allfold/gloo_mpi.h>
#endif

#include <CLI/TypeTools.hpp>

#include <cstdlib>
#include <exception>
#include <filesystem>
#include <stdexcept>

namespace bench {
namespace {

int numberFrom(const char* variable) {
  const char* text = std::getenv(variable);
  int number = -1;
  return text != nullptr && CLI::detail::lexical_cast(CLI::detail::trim_copy(text), number) ? number
                                                                                            : -1;
}

}  // namespace

int launcherRank() {
  return std::max({numberFrom("OMPI_COMM_WORLD_RANK"), numberFrom("PMI_RANK"), 0});
}

World::World(const Settings& settings) : settings_(settings) {
#if ALLFOLD_BENCH_MPI
  if (settings.storePath.empty()) {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    return;
  }
#endif
  rank_ = numberFrom("RANK");
  size_ = numberFrom("WORLD_SIZE");
  if (rank_ < 0 || rank_ >= size_) {
    throw std::runtime_error("--store needs WORLD_SIZE, and RANK from 0 to WORLD_SIZE - 1");
  }
}

World::~World() {
#if ALLFOLD_BENCH_MPI
  // After an error other ranks may never get here. Exiting without this makes mpirun end them.
  if (settings_.storePath.empty() && std::uncaught_exceptions() == 0) {
    MPI_Finalize();
  }
#endif
}

#if ALLFOLD_BENCH_GLOO
std::shared_ptr<gloo::Context> World::connectGloo() {
  gloo::transport::tcp::attr where;
  where.iface = settings_.interface;
#if ALLFOLD_BENCH_MPI
  if (settings_.storePath.empty()) {
    return allfold::connectGloo(
        MPI_COMM_WORLD, where.iface.empty() ? nullptr : gloo::transport::tcp::CreateDevice(where));
  }
#endif
  const std::string folder = settings_.storePath + "/" + std::to_string(contexts_++);
  std::filesystem::create_directories(folder);
  return allfold::connectGloo(rank_, size_, std::make_shared<gloo::rendezvous::FileStore>(folder),
                              gloo::transport::tcp::CreateDevice(where));
}
#endif

allfold::Communicator World::connect(const allfold::Options& options) {
#if ALLFOLD_BENCH_MPI && ALLFOLD_BENCH_GLOO
  return settings_.overGloo ? allfold::fromGloo(connectGloo(), options)
                            : allfold::fromMpi(MPI_COMM_WORLD, options);
#elif ALLFOLD_BENCH_MPI
  return allfold::fromMpi(MPI_COMM_WORLD, options);
#else
  return allfold::fromGloo(connectGloo(), options);
#endif
}

}  // namespace bench
