#include "cluster_flags.h"

#include <allfold/communicator.h>

#include <CLI/CLI.hpp>

#include "base/link.h"

namespace bench {
namespace {

constexpr int kMostRanks = allfold::Communicator::kMaxRanks;
constexpr int kMostRanksOnHost = 512;

std::vector<int> parseHosts(const std::string& text) {
  const auto refuse = [&](const std::string& why) {
    return CLI::ValidationError("--hosts", "'" + text + "' " + why);
  };
  std::string words = CLI::detail::to_lower(text);
  std::erase_if(words, [](unsigned char letter) { return std::isspace(letter) != 0; });
  for (const char* times : {"×", "*"}) {
    words = CLI::detail::find_and_replace(words, times, "x");
  }
  const auto number = [&](const std::string& digits) {
    int value = 0;
    if (digits.find_first_not_of("0123456789") != std::string::npos || digits.starts_with('0') ||
        !CLI::detail::lexical_cast(digits, value) || value < 1) {
      throw refuse("is not hosts x ranks, or a sum of hosts' ranks, such as 128x8, 3+3 or 16x8+4");
    }
    return value;
  };
  const std::vector<std::string> terms = CLI::detail::split(words + "+", '+');
  std::vector<int> hosts;
  int64_t ranks = 0;
  for (const std::string& term : terms) {
    const size_t times = term.find('x');
    if (times == std::string::npos && terms.size() == 1) {
      throw refuse("could be hosts or ranks; write " + std::to_string(number(term)) +
                   "x1 for hosts of one rank");
    }
    const int count = times == std::string::npos ? 1 : number(term.substr(0, times));
    const int each = number(times == std::string::npos ? term : term.substr(times + 1));
    if (ranks += int64_t{count} * each; ranks > kMostRanks || each > kMostRanksOnHost) {
      throw refuse("has over " + std::to_string(kMostRanks) + " ranks, or over " +
                   std::to_string(kMostRanksOnHost) + " on a host");
    }
    hosts.insert(hosts.end(), static_cast<size_t>(count), each);
  }
  return hosts;
}

}  // namespace

CLI::Option* addClusterFlags(CLI::App& app, sim::Cluster& cluster) {
  using allfold::detail::parseBandwidth;
  using allfold::detail::parseLatency;
  const auto add = [&](const std::string& name, const std::function<void(const std::string&)>& read,
                       const std::string& help) {
    return app.add_option_function<std::string>(name, read, help)->group("Simulation");
  };
  CLI::Option* hosts = add(
      "--hosts", [&](const std::string& text) { cluster.hosts = parseHosts(text); },
      "Simulate so many hosts x ranks on each, such as 1024x1, 3+3 or 16x8+4");
  add(
      "--bandwidth",
      [&](const std::string& text) {
        cluster.byteTime = parseBandwidth(text, "--bandwidth") / 1e3;
      },
      "Of each host's link, in each direction (10Gbit/s)")
      ->needs(hosts);
  add(
      "--latency",
      [&](const std::string& text) { cluster.latency = parseLatency(text, "--latency"); },
      "Between two hosts (25us)")
      ->needs(hosts);
  add(
      "--overhead",
      [&](const std::string& text) { cluster.overhead = parseLatency(text, "--overhead"); },
      "For which a message keeps its sender busy, and then its receiver (3us)")
      ->needs(hosts);
  CLI::Option* rack =
      app.add_option("--rack", cluster.rackSize, "The hosts that share a link to the others")
          ->check(CLI::Range(1, kMostRanks))
          ->needs(hosts)
          ->group("Simulation");
  app.add_option("--oversubscription", cluster.oversubscription,
                 "How many times slower that link is than its hosts' links together (1)")
      ->check(CLI::Range(1.0, 1e6))
      ->needs(rack)
      ->group("Simulation");
  return hosts;
}

}  // namespace bench
