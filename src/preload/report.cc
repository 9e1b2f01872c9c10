#include "preload/report.h"

#include <array>
#include <atomic>
#include <iomanip>
#include <sstream>

#include "preload/blocks.h"
#include "preload/directory.h"
#include "preload/environment.h"
#include "preload/headers.h"
#include "preload/reduction_call.h"

namespace allfold::preload {
namespace {

constexpr auto kReasons = std::to_array<std::string_view>({
    // In the order of Reason.
    "",
    "allfold does not have this collective",
    "a single rank",
    "an intercommunicator",
    "too many ranks",
    "the communicator was not yet set up",
    "no faster across hosts",
    "no kernel for the operation and datatype",
    "a user's operation in a nonblocking call",
    "a datatype that is not contiguous",
    "a buffer on a GPU",
    "a rank's arguments are invalid or unsuitable",
    "too large to gather",
});
static_assert(kReasons.size() == static_cast<size_t>(Reason::tooLarge) + 1);

template <typename Number>
struct Totals {
  Number calls;
  Number bytes;
  Number nanoseconds;
};

template <typename Number>
using Table = std::array<std::array<Totals<Number>, kReasons.size()>, kFunctions.size()>;

constinit Table<std::atomic<uint64_t>> counters{};  // Relaxed: they guard no data.

size_t bytesIn(const Blocks& blocks, size_t count) {
  size_t bytes = 0;
  for (size_t index = 0; index < count; ++index) {
    bytes += blocks[index].bytes();
  }
  return bytes;
}

/// Of the larger of this rank's two buffers.
size_t bytesOf(const MpiCall& call) {
  const ProgramComm comm(call.comm);
  const detail::Pattern& pattern = call.pattern();
  if (pattern.folds) {
    const Datatype datatype = describe(call.send.datatype);
    const ReductionCall reduction(call, datatype, comm);
    return reduction.valid ? reduction.inBytes() : 0;
  }
  if (call.function == Function::alltoallw) {
    const auto* types = static_cast<const MPI_Datatype*>(call.receive.data);
    size_t bytes = 0;
    for (size_t rank = 0; rank < comm.count(); ++rank) {
      const auto count = static_cast<size_t>(call.receive.counts[rank]);
      bytes += count > 0 ? count * describe(types[rank]).size : 0;
    }
    return bytes;
  }
  const Buffers buffers(call, call.row(), comm);
  return buffers.valid ? std::max(bytesIn(buffers.in, pattern.scatters() ? comm.count() : 1),
                                  bytesIn(buffers.out, pattern.gathers() ? comm.count() : 1))
                       : 0;
}

std::string format(const Table<uint64_t>& table, int ranks) {
  std::ostringstream rows;
  const auto addRow = [&](const auto& name, const auto& calls, const auto& bytes,
                          const auto& seconds, std::string_view route, std::string_view reason) {
    rows << "\n"
         << std::left << std::setw(25) << name << std::right << std::setw(11) << calls
         << std::setw(16) << bytes << std::fixed << std::setprecision(6) << std::setw(13) << seconds
         << "  " << route << reason;
  };
  addRow("collective", "calls", "bytes", "seconds", "route", "");
  uint64_t all = 0;
  uint64_t taken = 0;
  for (size_t function = 0; function < table.size(); ++function) {
    for (size_t reason = 0; reason < kReasons.size(); ++reason) {
      const auto& [calls, bytes, nanoseconds] = table[function][reason];
      if (calls > 0) {
        addRow(kFunctions[function].name, calls, bytes, static_cast<double>(nanoseconds) * 1e-9,
               reason == 0 ? "taken" : "passed on: ", kReasons[reason]);
        all += nanoseconds;
        taken += reason == 0 ? nanoseconds : 0;
      }
    }
  }
  rows << "\ntaken: " << std::setprecision(1)
       << (all > 0 ? 100 * static_cast<double>(taken) / static_cast<double>(all) : 0)
       << "% of the time in these calls";
  const std::string whose =
      ranks > 1 ? detail::concat("summed over ", ranks, " ranks") : "of rank 0";
  return detail::concat("collective calls, ", whose, rows.str());
}

}  // namespace

// A bad value is an error of the first call that allfold takes.
bool readReportSetting() noexcept try { return detail::reportSetting(); } catch (...) {
  return false;
}

void Timer::addTo(Function function) const noexcept {
  if (isReporting()) {
    counters[static_cast<size_t>(function)][0].nanoseconds.fetch_add(
        static_cast<uint64_t>(detail::Nanoseconds(Clock::now() - start_).count()),
        std::memory_order_relaxed);
  }
}

void Timer::addCall(const MpiCall& call, Reason passedOn, int status) const noexcept {
  const detail::Nanoseconds spent = Clock::now() - start_;
  auto& totals = counters[static_cast<size_t>(call.function)][static_cast<size_t>(passedOn)];
  totals.calls.fetch_add(1, std::memory_order_relaxed);
  totals.nanoseconds.fetch_add(static_cast<uint64_t>(spent.count()), std::memory_order_relaxed);
  if (status == MPI_SUCCESS && whyNotServed(call.comm) != Reason::intercommunicator) {
    totals.bytes.fetch_add(bytesOf(call), std::memory_order_relaxed);
  }
}

// A launcher may give the variable to the ranks of its own host alone.
void printReport() noexcept try {
  if (!isReporting() || whyNotServed(MPI_COMM_WORLD) == Reason::refused) {
    return;
  }
  const ProgramComm world(MPI_COMM_WORLD);
  Table<uint64_t> table{};
  for (size_t function = 0; function < table.size(); ++function) {
    std::ranges::transform(counters[function], table[function].begin(), [](const auto& own) {
      return Totals<uint64_t>{own.calls, own.bytes, own.nanoseconds};
    });
  }
  const bool sums = allRanksReport();
  if (sums) {
    constexpr int kCount = sizeof(table) / sizeof(uint64_t);
    PMPI_Allreduce(MPI_IN_PLACE, &table, kCount, MPI_UINT64_T, MPI_SUM, world.handle);
  }
  if (world.rank == 0) {
    detail::logLine(format(table, sums ? world.size : 1));
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): MPI must still be finalised.
}

}  // namespace allfold::preload
