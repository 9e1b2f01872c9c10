// The text of the report.
#include <algorithm>
#include <iomanip>
#include <sstream>
#include <utility>

#include "base/text.h"
#include "report/report.h"

namespace allfold::detail {
namespace {

/// The totals of all calls with one name and route, whichever ranks made them.
struct ReportRow {
  void add(const CallCounts::Totals& totals) {
    calls += totals.calls;
    bytes += totals.bytes;
    nanoseconds += static_cast<double>(totals.nanoseconds);
    if (totals.times.isCompared()) {
      waiting += totals.times.waiting(waitingByLateRank);
    }
  }

  bool isCompared() const { return !waitingByLateRank.empty(); }

  uint64_t rankLateMost() const {
    const auto caused = [](const auto& entry) { return entry.second; };
    return std::ranges::max_element(waitingByLateRank, {}, caused)->first;
  }

  uint64_t calls = 0;
  uint64_t bytes = 0;
  double nanoseconds = 0;
  double waiting = 0;
  std::map<uint64_t, uint64_t> waitingByLateRank;
};

std::string withDecimals(double value, int decimals) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << std::fixed << std::setprecision(decimals) << value;
  return text.str();
}

std::string percentOf(double part, double whole) {
  return withDecimals(whole > 0 ? 100 * part / whole : 0, 1);
}

std::string tableLine(const std::array<std::string, 8>& cells) {
  std::ostringstream line;
  line << '\n' << std::left << std::setw(28) << cells.front() << std::right;
  constexpr std::array kWidths{10, 15, 12, 7, 10, 10};
  for (size_t index = 0; index < kWidths.size(); ++index) {
    line << ' ' << std::setw(kWidths[index]) << cells[index + 1];
  }
  line << "  " << cells.back();
  return line.str();
}

std::string whoseCalls(uint64_t ranks, int size) {
  if (size == 0) {
    return "of this process";
  }
  if (ranks == 1) {
    return "of rank 0";
  }
  return concat("summed over ", ranks, std::cmp_less(ranks, size) ? concat(" of ", size) : "",
                " ranks");
}

}  // namespace

std::string CallCounts::table(int size) const {
  std::map<std::pair<std::string_view, std::string_view>, ReportRow> rows;
  ReportRow all;
  ReportRow taken;
  for (const auto& [kind, totals] : kinds) {
    rows[{kind.name.data(), kind.route.data()}].add(totals);
    all.add(totals);
    if (kind.route.data() == CallKind::kTaken) {
      taken.add(totals);
    }
  }
  const auto wall = static_cast<double>(wallNanoseconds);
  std::string text = concat("collective calls, ", whoseCalls(ranks, size));
  text += tableLine(
      {"collective", "calls", "bytes", "seconds", "% wall", "% waiting", "late most", "route"});
  for (const auto& [names, row] : rows) {
    text += tableLine({std::string(names.first), concat(row.calls), concat(row.bytes),
                       withDecimals(row.nanoseconds * 1e-9, 6), percentOf(row.nanoseconds, wall),
                       row.isCompared() ? percentOf(row.waiting, row.nanoseconds) : "-",
                       row.isCompared() ? concat("rank ", row.rankLateMost()) : "-",
                       std::string(names.second)});
  }
  if (all.isCompared()) {
    text += concat("\nwaiting for a late rank: ", percentOf(all.waiting, all.nanoseconds),
                   "% of the time in collectives, most of all for rank ", all.rankLateMost());
  }
  return concat(text, "\ntaken: ", percentOf(taken.nanoseconds, all.nanoseconds),
                "% of the time in collectives, which is ", percentOf(all.nanoseconds, wall),
                "% of the wall time");
}

}  // namespace allfold::detail
