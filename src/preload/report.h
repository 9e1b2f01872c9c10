// ALLFOLD_REPORT: what became of the program's collective calls.
#pragma once

#include <chrono>

#include "preload/call.h"

namespace allfold::preload {

bool readReportSetting() noexcept;

inline bool isReporting() {
  static const bool reporting = readReportSetting();
  return reporting;
}

/// Reads the clock only if there is to be a report.
class Timer {
 public:
  Timer() : start_(isReporting() ? Clock::now() : Clock::time_point()) {}

  /// For a call that has ended with `status`.
  void addCall(const MpiCall& call, Reason passedOn, int status) const noexcept;

  /// For time in a wait or a test.
  void addTo(Function function) const noexcept;

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_;
};

/// Collective over MPI_COMM_WORLD, if there is to be a report.
void printReport() noexcept;

}  // namespace allfold::preload
