#include "launch/launcher.h"

#include <allfold/communicator.h>

#include <charconv>

#include "base/text.h"

namespace allfold::detail {
namespace {

struct RankVariables {
  const char* rank;
  const char* size;
};

// One launcher may start another, so the innermost comes first. A launcher is recognised by its
// size variable, because Slurm sets SLURM_PROCID in a batch script too, but SLURM_STEP_NUM_TASKS
// only under srun.
constexpr RankVariables kOwn{"RANK", "WORLD_SIZE"};
constexpr RankVariables kSlurm{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"};
constexpr std::array<RankVariables, 3> kLaunchers{
    {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"}, {"PMI_RANK", "PMI_SIZE"}, kSlurm}};

std::string requiredText(const char* name, const char* purpose) {
  std::string text(variable(name).value_or(""));
  if (text.empty()) {
    refuse(name, " is not set; it must be ", purpose);
  }
  return text;
}

int numberOf(const char* name, const char* purpose, int least, int most) {
  const std::string text = requiredText(name, purpose);
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != 0 || number < least || number > most) {
    refuse(name, " is '", text, "'; it must be ", purpose, ", from ", least, " to ", most);
  }
  return number;
}

struct Place {
  RankVariables variables;
  int rank;
  int size;

  std::string text() const {
    return concat(variables.rank, "=", rank, " and ", variables.size, "=", size);
  }
};

Place placeFrom(RankVariables variables) {
  const int size = numberOf(variables.size, "the number of ranks", 1, Communicator::kMaxRanks);
  const std::string purpose = concat("this process's rank among ", variables.size, "=", size);
  return {variables, numberOf(variables.rank, purpose.c_str(), 0, size - 1), size};
}

// RANK and WORLD_SIZE take precedence, but must fit the launcher's variables. A script under mpirun
// or srun may copy its rank to RANK, or start several ranks itself. Any other difference means that
// RANK is left over from another job.
Place findPlace() {
  const auto* launcher = std::ranges::find_if(kLaunchers, [](const RankVariables& variables) {
    return variable(variables.size).has_value();
  });
  if (!variable(kOwn.rank) && !variable(kOwn.size)) {
    if (launcher == kLaunchers.end()) {
      refuse(
          "RANK and WORLD_SIZE are not set, and neither are OMPI_COMM_WORLD_SIZE, PMI_SIZE or "
          "SLURM_STEP_NUM_TASKS; start the program with torchrun, mpirun or srun, or set them");
    }
    return placeFrom(*launcher);
  }
  const Place own = placeFrom(kOwn);
  if (launcher != kLaunchers.end() && !variable("TORCHELASTIC_RUN_ID")) {
    if (const Place outer = placeFrom(*launcher);
        own.size < outer.size || (own.size == outer.size && own.rank != outer.rank)) {
      refuse(own.text(), " contradict ", outer.text());
    }
  }
  return own;
}

}  // namespace

Launch Launch::fromEnvironment() {
  const Place place = findPlace();
  Launch launch;
  launch.rank = place.rank;
  launch.size = place.size;
  if (launch.size == 1) {
    return launch;
  }
  launch.address = requiredText("MASTER_ADDR", "the name or address of rank 0's host");
  if (launch.address.starts_with('[') && launch.address.ends_with(']')) {
    launch.address = launch.address.substr(1, launch.address.size() - 2);
  }
  launch.port = concat(numberOf("MASTER_PORT", "a free port on rank 0's host", 1, UINT16_MAX));
  launch.launcherHasStore = variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  launch.interfaces = variable("GLOO_SOCKET_IFNAME").value_or("");
  return launch;
}

}  // namespace allfold::detail
