#include "simulation.h"

#include <fmt/format.h>

#include <cmath>
#include <iostream>

#include "json_file.h"
#include "sim/measure.h"

namespace bench {
namespace {

constexpr const char* kColumns =
    "{:>12}{:>12} {:>13} {:>11}{:>12}{:>12}{:>12}{:>9}{:>9}{:>9}{:>7}  {}\n";

double speedupOf(const sim::Result& result) {
  return result.outcome.time > 0 ? result.textbook.time / result.outcome.time : 1;
}

uint64_t meanMessageOf(const sim::Result& result) {
  const sim::Traffic& traffic = result.outcome.traffic;
  return traffic.messages > 0 ? traffic.bytes / traffic.messages : 0;
}

void printHeading(const sim::Cluster& cluster, const std::string& setup) {
  std::cout << fmt::format(
      "# allfold-bench, simulated: {}\n# {:.4g} Gbit/s, {:.4g} us of latency, {:.4g} us for each "
      "message{}; work within a host takes no time\n#\n#",
      setup, 8 / cluster.byteTime, cluster.latency / 1e3, cluster.overhead / 1e3,
      cluster.rackSize > 0 ? fmt::format(", racks of {} hosts oversubscribed {} times",
                                         cluster.rackSize, cluster.oversubscription)
                           : "");
  const auto line = [](auto... cells) { return fmt::format(kColumns, cells...).substr(1); };
  std::cout << line("size", "count", "type", "redop", "time", "bound", "textbook", "speedup",
                    "messages", "mean", "#wrong", "algorithms")
            << '#'
            << line("(B)", "(elements)", "", "", "(us)", "(us)", "(us)", "", "(most)", "(B)", "",
                    "(textbook; allfold)");
}

void print(const sim::Result& result) {
  const Workload& workload = result.workload;
  const auto microseconds = [](double time) { return fmt::format("{:.2f}", time / 1e3); };
  std::cout << fmt::format(kColumns, workload.bytes(), workload.count, workload.typeName(),
                           workload.opName(), microseconds(result.outcome.time),
                           microseconds(result.bound), microseconds(result.textbook.time),
                           fmt::format("{:.2f}x", speedupOf(result)),
                           result.outcome.traffic.mostMessages, meanMessageOf(result),
                           result.wrong ? std::to_string(*result.wrong) : "N/A",
                           result.textbook.name + "; " + result.choice)
            << std::flush;
}

nlohmann::ordered_json toJson(const sim::Result& result) {
  const Workload& workload = result.workload;
  return {{"collective", workload.collectiveName()},
          {"root", workload.root},
          {"size", workload.bytes()},
          {"count", workload.count},
          {"type", workload.typeName()},
          {"redop", workload.opName()},
          {"time_us", result.outcome.time / 1e3},
          {"bound_us", result.bound / 1e3},
          {"peers",
           {{"textbook",
             {{"time_us", result.textbook.time / 1e3},
              {"speedup", speedupOf(result)},
              {"algorithm", result.textbook.name}}}}},
          {"choice", result.choice},
          {"most_messages", result.outcome.traffic.mostMessages},
          {"mean_message_bytes", meanMessageOf(result)},
          {"wrong", result.wrong ? nlohmann::json(*result.wrong) : nlohmann::json()}};
}

/// Sizes that give no element for each rank are left out.
std::vector<Workload> workloadsOf(const Settings& settings, Collective collective, int root,
                                  int ranks) {
  std::vector<Workload> workloads;
  const bool sized = collective != Collective::barrier;
  for (const size_t size : sized ? settings.sizes : std::vector<size_t>{0}) {
    for (const allfold::Reduction& reduction : settings.reductions) {
      Workload workload{reduction, size / reduction.elementSize(), collective, 0, ranks};
      workload.count -= workload.hasBlocks() ? workload.count % static_cast<size_t>(ranks) : 0;
      workload.variable = workload.hasBlocks() && settings.variable;
      workload.root = root;
      if (workload.count > 0 || !sized) {
        workloads.push_back(workload);
      }
    }
  }
  return workloads;
}

}  // namespace

bool runSimulation(const Settings& settings, const sim::Cluster& cluster) {
  const JsonFile json(settings.jsonPath);
  const auto tables = tablesOf(settings, cluster.ranks());
  sim::Job job(cluster, settings.check);
  printHeading(cluster, job.firstRank().describe());
  nlohmann::ordered_json rows = nlohmann::ordered_json::array();
  bool right = true;
  for (const auto& [collective, root] : tables) {
    std::cout << "# " << kCollectiveNames.at(static_cast<size_t>(collective))
              << (hasRoot(collective) ? fmt::format(", root {}\n", root) : "\n");
    const std::vector<Workload> workloads =
        workloadsOf(settings, collective, root, cluster.ranks());
    double logarithms = 0;
    double least = HUGE_VAL;
    for (const Workload& workload : workloads) {
      const sim::Result result = sim::measure(job, cluster, workload, settings.check);
      print(result);
      rows.push_back(toJson(result));
      right = right && result.wrong.value_or(0) == 0;
      logarithms += std::log(speedupOf(result));
      least = std::min(least, speedupOf(result));
    }
    if (!workloads.empty()) {
      std::cout << fmt::format(
          "# simulated speedup: {:.2f}x in the geometric mean, and {:.2f}x at the least\n",
          std::exp(logarithms / static_cast<double>(workloads.size())), least);
    }
  }
  json.write({{"setup", "simulated: " + job.firstRank().describe()},
              {"version", ALLFOLD_VERSION},
              {"simulated", true},
              {"cluster",
               {{"hosts", cluster.hosts},
                {"gbit_per_s", 8 / cluster.byteTime},
                {"latency_us", cluster.latency / 1e3},
                {"overhead_us", cluster.overhead / 1e3},
                {"rack_size", cluster.rackSize},
                {"oversubscription", cluster.oversubscription}}},
              {"rows", rows}});
  return right;
}

}  // namespace bench
