#include "launch/launcher.h"

#include <allfold/communicator.h>

#include <charconv>
#include <cstdlib>
#include <optional>

#include "base/text.h"

namespace allfold::detail {
namespace {

struct RankVariables {
  const char* rank;
  const char* size;
};

// One launcher may start another, so the innermost comes first. Slurm sets SLURM_PROCID for a
// batch script too, but this count only for what srun has started.
constexpr RankVariables kOwn{"RANK", "WORLD_SIZE"};
constexpr RankVariables kSlurm{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"};
constexpr std::array<RankVariables, 3> kLaunchers{
    {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"}, {"PMI_RANK", "PMI_SIZE"}, kSlurm}};

std::string trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kSpace) + 1));
}

/// Empty if it is not set.
std::string textOf(const char* variable) {
  const char* text =
      std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): nothing here sets one.
  return trimmed(text != nullptr ? text : "");
}

std::string requiredText(const char* variable, const char* purpose) {
  std::string text = textOf(variable);
  if (text.empty()) {
    refuse(variable, " is not set; it must be ", purpose);
  }
  return text;
}

int numberOf(const char* variable, const char* purpose, int least, int most) {
  const std::string text = requiredText(variable, purpose);
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != 0 || number < least || number > most) {
    refuse(variable, " is '", text, "'; it must be ", purpose, ", from ", least, " to ", most);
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

// A script that mpirun or srun starts may copy the rank to RANK, or start several ranks itself.
// Anything else means that RANK is left over from another job.
Place findPlace() {
  const auto* launcher = std::ranges::find_if(
      kLaunchers, [](const RankVariables& variables) { return !textOf(variables.size).empty(); });
  if (textOf(kOwn.rank).empty() && textOf(kOwn.size).empty()) {
    if (launcher == kLaunchers.end()) {
      refuse(
          "RANK and WORLD_SIZE are not set, and neither are OMPI_COMM_WORLD_SIZE, PMI_SIZE or "
          "SLURM_STEP_NUM_TASKS; start the program with torchrun, mpirun or srun, or set them");
    }
    return placeFrom(*launcher);
  }
  const Place own = placeFrom(kOwn);
  if (launcher != kLaunchers.end() && textOf("TORCHELASTIC_RUN_ID").empty()) {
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
  launch.launcherHasStore = textOf("TORCHELASTIC_USE_AGENT_STORE") == "True";
  const std::string interfaces = textOf("GLOO_SOCKET_IFNAME");
  launch.interface = trimmed(std::string_view(interfaces).substr(0, interfaces.find(',')));
  return launch;
}

}  // namespace allfold::detail
