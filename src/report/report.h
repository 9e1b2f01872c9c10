// ALLFOLD_REPORT: counts a process's calls, and adds up those of all ranks for one table. The
// preload and the PyTorch backend share it.
#pragma once

#include <allfold/config.h>

#include <array>
#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "report/call_times.h"

namespace allfold::detail {

/// The key under which calls are counted. It is plain data, so that it can be sent to other ranks.
struct CallKind {
  static constexpr std::string_view kTaken = "taken";

  CallKind() = default;

  /// `routeText` is kTaken if allfold ran the call, and otherwise says why it was passed on.
  /// `ranks` is an id of the ranks that make the call if each must wait for the last to arrive, and
  /// else 0.
  CallKind(std::string_view nameText, std::string_view routeText, uint64_t ranks = 0)
      : members(ranks) {
    nameText.copy(name.data(), name.size() - 1);
    routeText.copy(route.data(), route.size() - 1);
  }

  auto operator<=>(const CallKind&) const = default;

  std::array<char, 40> name{};
  std::array<char, 72> route{};
  uint64_t members = 0;
};

/// What one rank or several have counted.
struct CallCounts {
  struct Totals {
    uint64_t calls = 0;
    uint64_t bytes = 0;
    uint64_t nanoseconds = 0;
    CallTimes times;
  };

  /// How the counts travel between ranks. `receive` returns nothing for a rank that is absent.
  struct Carrier {
    std::function<void(const std::string& message, int receiver)> send;
    std::function<std::string(int sender)> receive;
  };

  /// Collective. Afterwards rank 0 has the sums of all ranks, which come to it through a tree.
  ALLFOLD_API void collect(int rank, int size, const Carrier& carrier);

  /// Formats the report. `size` is the number of ranks in the job, or 0 if that is not known.
  ALLFOLD_API std::string table(int size) const;

  std::map<CallKind, Totals> kinds;
  uint64_t ranks = 1;
  uint64_t wallNanoseconds = 0;
};

/// Thread-safe. If memory runs out, the call is left uncounted.
class ALLFOLD_API Report {
 public:
  using Clock = std::chrono::steady_clock;

  void addCall(const CallKind& kind, size_t bytes, Clock::duration time) noexcept;

  /// Adds the time of a later wait to a call that addCall() has counted.
  void addTime(const CallKind& kind, Clock::duration time) noexcept;

  /// Returns and resets the counts since construction or the last take().
  CallCounts take();

 private:
  std::mutex mutex_;
  std::map<CallKind, CallCounts::Totals> kinds_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace allfold::detail
