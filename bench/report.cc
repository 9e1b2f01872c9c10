#include "report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <iostream>
#include <map>
#include <utility>

namespace bench {
namespace {

double algorithmBandwidth(const Row& row) {
  return static_cast<double>(row.workload.bytes()) / row.own.microseconds / 1e3;
}

std::string wrongText(const Measurement& measurement) {
  return measurement.wrong ? std::to_string(*measurement.wrong) : "N/A";
}

size_t columnWidth(const std::string& peer) {
  return std::max<size_t>(peer.size() + 2, 12);
}

nlohmann::ordered_json toJson(const Measurement& measurement) {
  return {{"time_us", measurement.microseconds},
          {"wrong", measurement.wrong ? nlohmann::json(*measurement.wrong) : nlohmann::json()}};
}

}  // namespace

Report::Report(const Settings& settings, std::span<const Contender> peers, int ranks,
               std::string setup)
    : settings_(settings),
      peers_(peers),
      ranks_(ranks),
      setup_(std::move(setup)),
      json_(settings.jsonPath) {
  std::cout << fmt::format(
      "# allfold-bench: {}\n# {}, {} buffers{}; the median of turns, each timed on the slowest "
      "rank\n",
      setup_, settings.outOfPlace ? "out of place" : "in place",
      std::string(settings.viewRow > 0 ? "strided " : "") + (settings.device          ? "GPU"
                                                             : settings.sharedBuffers ? "shared"
                                                                                      : "ordinary"),
      settings.rewrite ? ", input rewritten" : "");
  if (settings.overlap >= 0) {
    std::cout << fmt::format(
        "# A time is that of {} asynchronous calls, each after {} us of computing\n",
        Settings::kBuckets, settings.overlap);
  }
  for (const Contender& peer : peers) {
    std::cout << fmt::format("# {}: {}{}{}\n", peer.name, peer.version,
                             peer.settings.empty() ? "" : "; ", fmt::join(peer.settings, "; "));
  }
  std::cout << "#\n";
  constexpr const char* kHeading = "#{:>11}{:>12} {:>13} {:>11}{:>12}{:>8}{:>8}{:>7}";
  std::string names =
      fmt::format(kHeading, "size", "count", "type", "redop", "time", "algbw", "busbw", "#wrong");
  std::string units =
      fmt::format(kHeading, "(B)", "(elements)", "", "", "(us)", "(GB/s)", "(GB/s)", "");
  for (const std::string& peer : settings.peers) {
    names += fmt::format("{:>{}}{:>9}{:>7}", peer, columnWidth(peer), "speedup", "#wrong");
    units += fmt::format("{:>{}}{:16}", "(us)", columnWidth(peer), "");
  }
  std::cout << names << '\n' << units << '\n' << std::flush;
}

double Report::busBandwidth(const Row& row) const {
  const Collective collective = row.workload.collective;
  const double share = static_cast<double>(ranks_ - 1) / ranks_;
  return algorithmBandwidth(row) * (collective == Collective::allreduce ? 2 * share
                                    : row.workload.hasBlocks()          ? share
                                                                        : 1);
}

void Report::add(const Row& row) {
  const Workload& workload = row.workload;
  if (rows_.empty() || rows_.back().workload.collective != workload.collective ||
      rows_.back().workload.root != workload.root) {
    std::cout << "# " << workload.collectiveName()
              << (hasRoot(workload.collective) ? fmt::format(", root {}\n", workload.root) : "\n");
  }
  rows_.push_back(row);
  std::cout << fmt::format("{:>12}{:>12} {:>13} {:>11}{:>12.2f}{:>8.2f}{:>8.2f}{:>7}",
                           workload.bytes(), workload.count, workload.typeName(), workload.opName(),
                           row.own.microseconds, algorithmBandwidth(row), busBandwidth(row),
                           wrongText(row.own));
  for (size_t i = 0; i < row.peers.size(); ++i) {
    const size_t width = columnWidth(settings_.peers[i]);
    const auto& peer = row.peers[i];
    std::cout << (peer ? fmt::format("{:>{}.2f}{:>8.2f}x{:>7}", peer->microseconds, width,
                                     peer->microseconds / row.own.microseconds, wrongText(*peer))
                       : fmt::format("{:>{}}{:>9}{:>7}", "-", width, "-", "-"));
  }
  std::cout << '\n' << std::flush;
}

// As comments, which leaves the table's columns those of nccl-tests.
void Report::printChoices() const {
  std::map<std::string, std::string> last;
  for (const Row& row : rows_) {
    const Workload& workload = row.workload;
    const std::string kind =
        fmt::format("{} {} {}", workload.collectiveName(), workload.typeName(), workload.opName());
    if (std::exchange(last[kind], row.choice) != row.choice) {
      std::cout << fmt::format("# Chosen for {} from {} B: {}\n", kind, workload.bytes(),
                               row.choice);
    }
  }
}

void Report::printBackgroundTimes() const {
  for (const Row& row : rows_) {
    std::string line = fmt::format("# CPU time in the background for {} B (us): allfold {:.0f}",
                                   row.workload.bytes(), row.own.backgroundMicroseconds);
    for (size_t i = 0; i < row.peers.size(); ++i) {
      if (const auto& peer = row.peers[i]) {
        line += fmt::format(", {} {:.0f}", settings_.peers[i], peer->backgroundMicroseconds);
      }
    }
    std::cout << line << '\n';
  }
}

void Report::finish(const std::string& link) {
  if (!link.empty()) {
    std::cout << "# Between hosts: " << link << '\n';
  }
  printChoices();
  if (settings_.overlap >= 0) {
    printBackgroundTimes();
  }
  uint64_t wrong = 0;
  double bandwidth = 0;
  for (const Row& row : rows_) {
    wrong += row.own.wrong.value_or(0);
    bandwidth += busBandwidth(row) / static_cast<double>(rows_.size());
  }
  const char* verdict = wrong == 0 ? "OK" : "FAILED";
  std::cout << fmt::format("# Out of bounds values : {}\n# Avg bus bandwidth    : {:.3f}\n",
                           settings_.check ? fmt::format("{} {}", wrong, verdict) : "not checked",
                           bandwidth);
  for (size_t i = 0; i < settings_.peers.size(); ++i) {
    std::vector<double> ratios;
    double logSum = 0;
    for (const Row& row : rows_) {
      if (const auto& peer = row.peers[i]) {
        logSum += std::log(ratios.emplace_back(peer->microseconds / row.own.microseconds));
      }
    }
    if (!ratios.empty()) {
      std::cout << fmt::format(
          "# Speedup over {}: geometric mean {:.2f}x, least {:.2f}x\n", settings_.peers[i],
          std::exp(logSum / static_cast<double>(ratios.size())), std::ranges::min(ratios));
    }
  }
  writeJson(link);
}

void Report::writeJson(const std::string& link) {
  nlohmann::ordered_json results{
      {"setup", setup_},
      {"link", link},
      {"ranks", ranks_},
      {"in_place", !settings_.outOfPlace},
      {"shared_buffers", settings_.sharedBuffers},
      {"device", settings_.device},
      {"view_row", settings_.viewRow},
      {"rewrite", settings_.rewrite},
      {"overlap_us", settings_.overlap >= 0 ? nlohmann::json(settings_.overlap) : nlohmann::json()},
      {"version", ALLFOLD_VERSION},
      {"peers", nlohmann::json::object()}};
  for (const Contender& peer : peers_) {
    results["peers"][peer.name] = {{"version", peer.version}, {"settings", peer.settings}};
  }
  for (const Row& row : rows_) {
    nlohmann::ordered_json entry{{"collective", row.workload.collectiveName()},
                                 {"size", row.workload.bytes()},
                                 {"count", row.workload.count},
                                 {"type", row.workload.typeName()},
                                 {"redop", row.workload.opName()},
                                 {"algbw", algorithmBandwidth(row)},
                                 {"busbw", busBandwidth(row)},
                                 {"choice", row.choice}};
    if (hasRoot(row.workload.collective)) {
      entry["root"] = row.workload.root;
    }
    entry.update(toJson(row.own));
    entry["peers"] = nlohmann::json::object();
    for (size_t i = 0; i < row.peers.size(); ++i) {
      if (const auto& peer = row.peers[i]) {
        auto& result = entry["peers"][settings_.peers[i]] = toJson(*peer);
        result["speedup"] = peer->microseconds / row.own.microseconds;
        result["unbound"] = peer->unbound;
      }
    }
    results["rows"].push_back(entry);
  }
  json_.write(results);
}

}  // namespace bench
