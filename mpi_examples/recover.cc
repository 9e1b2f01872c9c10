// Survivors of a dead rank build a new communicator and go on:
//
//     scripts/run-ranks 3 build/bin/example_recover
//
// It runs on Gloo alone, because MPI's launcher ends the whole job when a rank dies.
#include <allfold/gloo.h>

#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>

namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : throw std::runtime_error("start this with scripts/run-ranks");
}

// Each generation of the job meets in a folder of its own.
allfold::Communicator connect(int rank, int size) {
  const std::string folder = variable("STORE") + "/" + std::to_string(size);
  std::filesystem::create_directories(folder);
  const auto store = std::make_shared<gloo::rendezvous::FileStore>(folder);
  const auto device = gloo::transport::tcp::CreateDevice("localhost");
  return allfold::fromGloo(allfold::connectGloo(rank, size, store, device));
}

}  // namespace

int main() {
  const int firstRank = std::stoi(variable("RANK"));
  allfold::Communicator comm = connect(firstRank, std::stoi(variable("WORLD_SIZE")));
  for (int step = 0; step < 4;) {
    if (firstRank == 1 && step == 2) {
      std::_Exit(0);  // The fault.
    }
    // Out of place, so that the input is intact for another try.
    const int one = 1;
    int workers = 0;
    try {
      comm.allreduce(&one, &workers, 1, allfold::Op::sum);
    } catch (const allfold::Error& error) {
      std::cout << error.what() + std::string("\n") << std::flush;
      const int rank = comm.rank() - (comm.rank() > error.rank() ? 1 : 0);
      comm = connect(rank, comm.size() - 1);
      // Some survivors may have finished the step that failed on others.
      comm.allreduce(&step, &step, 1, allfold::Op::min);
      continue;
    }
    if (comm.rank() == 0) {
      std::cout << "step " << step << ": " << workers << " workers\n" << std::flush;
    }
    ++step;
  }
}
