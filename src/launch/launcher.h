// What a launcher, such as torchrun, mpirun or srun, tells a process through its environment.
#pragma once

#include <string>

namespace allfold::detail {

struct Launch {
  int rank = 0;
  int size = 1;

  // The rest is only for a job of several ranks.
  std::string address;  // These two are where the ranks meet.
  std::string port;
  bool launcherHasStore = false;  // It listens there already. Otherwise rank 0 must.
  std::string interfaces;         // For Gloo, with commas between. It may be empty.

  /// Throws an error that names the variables, if any is missing or they contradict each other.
  static Launch fromEnvironment();
};

}  // namespace allfold::detail
