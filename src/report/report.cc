#include "report/report.h"

#include <utility>

#include "base/text.h"

namespace allfold::detail {
namespace {

// The tree is shallow, because an absent rank also loses the counts of all ranks below it.
constexpr int64_t kReportFanIn = 64;

uint64_t nanosecondsIn(Report::Clock::duration time) {
  return static_cast<uint64_t>(std::chrono::nanoseconds(time).count());
}

// A message is a CountsHeader, and then for each kind a KindHeader and its batches.
struct CountsHeader {
  uint64_t ranks;
  uint64_t wallNanoseconds;
};

struct KindHeader {
  CallKind kind;
  uint64_t calls;
  uint64_t bytes;
  uint64_t nanoseconds;
  uint64_t timedCalls;
  uint64_t timedRanks;
  uint64_t batches;
};

std::string messageOf(const CallCounts& counts) {
  std::string message;
  const auto write = [&](const auto& value) {
    message.append(reinterpret_cast<const char*>(&value), sizeof(value));
  };
  write(CountsHeader{counts.ranks, counts.wallNanoseconds});
  for (const auto& [kind, totals] : counts.kinds) {
    const CallTimes& times = totals.times;
    write(KindHeader{kind, totals.calls, totals.bytes, totals.nanoseconds, times.calls(),
                     times.ranks(), times.batches().size()});
    for (const CallTimes::Batch& batch : times.batches()) {
      write(batch);
    }
  }
  return message;
}

template <typename T>
T takeFront(std::string_view& message) {
  if (message.size() < sizeof(T)) {
    refuse("a rank's report is incomplete");
  }
  T value;
  message.copy(reinterpret_cast<char*>(&value), sizeof(T));
  message.remove_prefix(sizeof(T));
  return value;
}

void addMessage(CallCounts& counts, std::string_view message) {
  const auto header = takeFront<CountsHeader>(message);
  counts.ranks += header.ranks;
  counts.wallNanoseconds += header.wallNanoseconds;
  while (!message.empty()) {
    const auto theirs = takeFront<KindHeader>(message);
    std::vector<CallTimes::Batch> batches;
    while (batches.size() < theirs.batches) {
      batches.push_back(takeFront<CallTimes::Batch>(message));
    }
    CallTimes times(theirs.timedCalls, theirs.timedRanks, std::move(batches));
    const auto [entry, isNew] = counts.kinds.try_emplace(theirs.kind);
    CallCounts::Totals& totals = entry->second;
    totals.calls += theirs.calls;
    totals.bytes += theirs.bytes;
    totals.nanoseconds += theirs.nanoseconds;
    if (isNew) {
      totals.times = std::move(times);
    } else {
      totals.times.merge(times);
    }
  }
}

}  // namespace

void CallCounts::collect(int rank, int size, const Carrier& carrier) {
  for (auto& [kind, totals] : kinds) {
    totals.times.setRank(rank);
  }
  const int64_t firstChild = rank * kReportFanIn + 1;
  for (int64_t child = firstChild; child < firstChild + kReportFanIn && child < size; ++child) {
    if (const std::string message = carrier.receive(static_cast<int>(child)); !message.empty()) {
      addMessage(*this, message);
    }
  }
  if (rank > 0) {
    carrier.send(messageOf(*this), static_cast<int>((rank - 1) / kReportFanIn));
  }
}

void Report::addCall(const CallKind& kind, size_t bytes, Clock::duration time) noexcept try {
  const std::scoped_lock lock(mutex_);
  CallCounts::Totals& totals = kinds_[kind];
  ++totals.calls;
  totals.bytes += bytes;
  totals.nanoseconds += nanosecondsIn(time);
  if (kind.members != 0) {
    totals.times.add(nanosecondsIn(time));
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only the report loses by it.
}

void Report::addTime(const CallKind& kind, Clock::duration time) noexcept {
  const std::scoped_lock lock(mutex_);
  if (const auto found = kinds_.find(kind); found != kinds_.end()) {
    found->second.nanoseconds += nanosecondsIn(time);
  }
}

CallCounts Report::take() {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  return {std::exchange(kinds_, {}), 1, nanosecondsIn(now - std::exchange(start_, now))};
}

}  // namespace allfold::detail
