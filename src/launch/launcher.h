// What a launcher, such as torchrun, mpirun or srun, tells a process through its environment.
#pragma once

#include <string>

namespace allfold::detail {

struct Launch {
  int rank = 0;
  int size = 1;

  // The remaining members are set only in a job of several ranks.
  std::string address;  // MASTER_ADDR and MASTER_PORT: where the store listens.
  std::string port;
  bool launcherHasStore = false;  // If false, rank 0 must run the store.
  std::string interfaces;         // GLOO_SOCKET_IFNAME: a comma-separated list, or empty.

  /// Throws an error that names the variables, if any is missing or they contradict each other.
  static Launch fromEnvironment();
};

}  // namespace allfold::detail
