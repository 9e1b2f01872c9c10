// ALLFOLD_REPORT: what became of the program's collective calls.
#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "preload/call.h"
#include "report/report.h"

namespace allfold::preload {

bool readReportSetting() noexcept;

inline bool isReporting() {
  static const bool reporting = readReportSetting();
  return reporting;
}

/// A Function as it is named, or its form with a request: MPI_Bcast, MPI_Ibcast or MPI_Bcast_init.
enum class CallForm : uint8_t { plain, nonblocking, persistent };

/// Reads the clock only if there is to be a report.
class Timer {
 public:
  Timer() : start_(isReporting() ? Clock::now() : Clock::time_point()) {}

  /// Counts a call that has ended with `status`. Later waits for its request add to its time.
  void addCall(const MpiCall& call, CallForm form, Reason passedOn, int status) const noexcept;

  /// Adds the time of a wait to a call that has been counted.
  void addTime(const detail::CallKind& kind) const noexcept;

 private:
  using Clock = detail::Report::Clock;

  Clock::time_point start_;
};

/// Times a wait or a test. The time is charged to the first collective among the requests, if there
/// is one.
class WaitTimer {
 public:
  explicit WaitTimer(std::span<const MPI_Request> requests) noexcept;
  WaitTimer(const WaitTimer&) = delete;
  WaitTimer& operator=(const WaitTimer&) = delete;
  ~WaitTimer();

 private:
  Timer timer_;
  std::optional<detail::CallKind> kind_;
  std::vector<std::pair<const MPI_Request*, MPI_Request>>
      collectives_;  // The address of each collective's request, and its handle before the wait.
};

/// Stops tracking a request that has ended, or that the program frees.
void forgetRequest(MPI_Request request) noexcept;

/// Collective over MPI_COMM_WORLD, if there is to be a report.
void printReport() noexcept;

}  // namespace allfold::preload
