// The table on standard output, and the same as JSON.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "contenders.h"
#include "json_file.h"
#include "settings.h"
#include "workload.h"

namespace bench {

struct Measurement {
  double microseconds = 0;
  std::optional<uint64_t> wrong;  // Over all ranks, if checked.
  bool unbound = false;
  double backgroundMicroseconds = 0;  // The CPU time of the first rank's other threads.
};

struct Row {
  Workload workload;
  Measurement own;
  std::vector<std::optional<Measurement>> peers;  // Empty where a peer cannot run the workload.
  std::string choice;                             // How allfold ran it.
};

class Report {
 public:
  /// Prints the heading.
  Report(const Settings& settings, std::span<const Contender> peers, int ranks, std::string setup);

  void add(const Row& row);

  void finish(const std::string& link);

 private:
  double busBandwidth(const Row& row) const;
  void printChoices() const;
  void printBackgroundTimes() const;
  void writeJson(const std::string& link);

  const Settings& settings_;
  std::span<const Contender> peers_;
  int ranks_;
  std::string setup_;
  JsonFile json_;
  std::vector<Row> rows_;
};

}  // namespace bench
