#include "preload/report.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <iomanip>
#include <mutex>
#include <sstream>
#include <unordered_map>

#include "mpi/status.h"
#include "preload/blocks.h"
#include "preload/creation.h"
#include "preload/directory.h"
#include "preload/next.h"
#include "preload/other_mpi.h"
#include "preload/reduction_call.h"
#include "preload/revocation.h"

namespace allfold::preload {
namespace {

constexpr auto kReasons = std::to_array<std::string_view>({
    // In the order of Reason.
    "",
    "allfold does not have this collective",
    "a single rank",
    "an intercommunicator",
    "too many ranks",
    "the preload did not see the communicator being made",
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

constexpr size_t kForms = static_cast<size_t>(CallForm::persistent) + 1;

/// By function, then form, then reason.
template <typename Number>
using Table = std::array<Totals<Number>, kFunctions.size() * kForms * kReasons.size()>;

constinit Table<std::atomic<uint64_t>> counters{};  // Relaxed: they guard no data.

// NOLINTBEGIN(bugprone-throwing-static-initialization): made at load, so no call can fail.
const Timer sinceLoading;
const pid_t loadedBy = getpid();

/// The requests of collectives, with where the time of their waits goes. Never destroyed:
/// destructors may still call MPI at exit.
auto& openRequests = *new std::unordered_map<MPI_Request, std::atomic<uint64_t>*>;
// NOLINTEND(bugprone-throwing-static-initialization)
std::mutex openRequestsMutex;
bool hasReported = false;

size_t bytesIn(const Blocks& blocks, size_t count) {
  size_t bytes = 0;
  for (size_t index = 0; index < count; ++index) {
    bytes += blocks[index].bytes();
  }
  return bytes;
}

/// Of the larger of this rank's two buffers.
size_t bytesOf(const MpiCall& call) {
  if (call.function >= Function::neighborAllgather ||
      whyNotServed(call.comm) == Reason::intercommunicator) {
    return 0;
  }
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

std::string nameOf(size_t function, CallForm form) {
  const std::string_view name = kFunctions[function].name;
  if (form == CallForm::nonblocking) {
    return detail::concat("MPI_I", std::tolower(name[4], std::locale::classic()), name.substr(5));
  }
  return detail::concat(name, form == CallForm::persistent ? "_init" : "");
}

/// The counters, and the time that the process has run. Ranks add all of it up.
struct Snapshot {
  Snapshot() {
    std::ranges::transform(counters, table.begin(), [](const auto& own) {
      return Totals<uint64_t>{own.calls, own.bytes, own.nanoseconds};
    });
  }

  Table<uint64_t> table{};
  uint64_t wallNanoseconds = sinceLoading.nanoseconds();
};

double percentOf(uint64_t part, uint64_t whole) {
  return whole > 0 ? 100 * static_cast<double>(part) / static_cast<double>(whole) : 0;
}

std::string format(const Snapshot& snapshot, int ranks) {
  const std::string whose =
      ranks > 1 ? detail::concat("summed over ", ranks, " ranks") : "of rank 0";
  if (std::ranges::all_of(snapshot.table, [](const auto& row) { return row.calls == 0; })) {
    return "no collective call was seen. The program made none, or it finds MPI's functions with "
           "dlopen and dlsym, which goes past any preload.";
  }
  std::ostringstream rows;
  rows.imbue(std::locale::classic());
  const auto addRow = [&](const auto& name, const auto& calls, const auto& bytes,
                          const auto& seconds, const auto& share, std::string_view route,
                          std::string_view reason) {
    rows << "\n"
         << std::left << std::setw(30) << name << std::right << std::setw(11) << calls
         << std::setw(16) << bytes << std::fixed << std::setprecision(6) << std::setw(13) << seconds
         << std::setprecision(1) << std::setw(8) << share << "  " << route << reason;
  };
  addRow("collective", "calls", "bytes", "seconds", "% wall", "route", "");
  uint64_t all = 0;
  uint64_t taken = 0;
  for (size_t index = 0; index < snapshot.table.size(); ++index) {
    if (const auto& [calls, bytes, nanoseconds] = snapshot.table[index]; calls > 0) {
      const size_t reason = index % kReasons.size();
      const size_t name = index / kReasons.size();
      addRow(nameOf(name / kForms, static_cast<CallForm>(name % kForms)), calls, bytes,
             static_cast<double>(nanoseconds) * 1e-9,
             percentOf(nanoseconds, snapshot.wallNanoseconds),
             reason == 0 ? "taken" : "passed on: ", kReasons[reason]);
      all += nanoseconds;
      taken += reason == 0 ? nanoseconds : 0;
    }
  }
  rows << "\ntaken: " << percentOf(taken, all) << "% of the time in collectives, which is "
       << percentOf(all, snapshot.wallNanoseconds) << "% of the wall time";
  return detail::concat("collective calls, ", whose, rows.str());
}

// For a program whose MPI_Finalize the preload has not seen. MPI can no longer say which rank this
// is. A shell that starts the program has the preload too, but has not initialised MPI.
[[gnu::destructor]] void printReportAtExit() noexcept try {
  if (!isReporting() || hasReported || runsUnderOtherMpi || getpid() != loadedBy) {
    return;
  }
  checkForOtherMpi();
  const auto isLaterRank = [](const char* variable) {
    const char* rank = std::getenv(variable);
    return rank != nullptr && std::string_view(rank) != "0";
  };
  int initialized = 0;
  PMPI_Initialized(&initialized);
  const Snapshot own;
  if ((initialized != 0 || std::ranges::any_of(own.table, &Totals<uint64_t>::calls)) &&
      std::ranges::none_of(std::array{"PMIX_RANK", "PMI_RANK"}, isLaterRank)) {
    detail::logLine(format(own, 1));
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the process is ending.
}

}  // namespace

// A bad value is an error of the first call that allfold takes.
bool readReportSetting() noexcept try { return detail::reportSetting(); } catch (...) {
  return false;
}

void Timer::addCall(const MpiCall& call, CallForm form, Reason passedOn, int status) const noexcept
    try {
  const size_t name = static_cast<size_t>(call.function) * kForms + static_cast<size_t>(form);
  auto& totals = counters[name * kReasons.size() + static_cast<size_t>(passedOn)];
  totals.nanoseconds.fetch_add(nanoseconds(), std::memory_order_relaxed);
  totals.calls.fetch_add(1, std::memory_order_relaxed);
  if (status == MPI_SUCCESS) {
    totals.bytes.fetch_add(bytesOf(call), std::memory_order_relaxed);
    if (call.request != nullptr) {
      const std::scoped_lock lock(openRequestsMutex);
      openRequests[*call.request] = &totals.nanoseconds;
    }
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only the report loses by it.
}

WaitTimer::WaitTimer(std::span<const MPI_Request> requests) noexcept {
  if (!isReporting()) {
    return;
  }
  const std::scoped_lock lock(openRequestsMutex);
  for (const MPI_Request& request : requests) {
    if (const auto found = openRequests.find(request); found != openRequests.end()) {
      total_ = total_ != nullptr ? total_ : found->second;
      try {
        collectives_.emplace_back(&request, request);
      } catch (const std::bad_alloc&) {
        openRequests.erase(found);
      }
    }
  }
}

// MPI gives the handle of a request that has ended to a later one, of any kind.
WaitTimer::~WaitTimer() {
  if (total_ != nullptr) {
    total_->fetch_add(timer_.nanoseconds(), std::memory_order_relaxed);
  }
  for (const auto& [place, request] : collectives_) {
    if (*place != request) {
      forgetRequest(request);
    }
  }
}

void forgetRequest(MPI_Request request) noexcept {
  const std::scoped_lock lock(openRequestsMutex);
  openRequests.erase(request);
}

// A launcher may give the variable to the ranks of its own host alone.
void printReport() noexcept try {
  if (!isReporting() || !detail::mpiHasWorld()) {
    return;
  }
  hasReported = true;
  const ProgramComm world(MPI_COMM_WORLD);
  Snapshot snapshot;
  const bool sums = allRanksReport() && !isRevoked(world.handle);
  if (sums) {
    constexpr int kCount = sizeof(snapshot) / sizeof(uint64_t);
    ALLFOLD_MPIS(Allreduce)(MPI_IN_PLACE, &snapshot, kCount, MPI_UINT64_T, MPI_SUM, world.handle);
  }
  if (world.rank == 0) {
    detail::logLine(format(snapshot, sums ? world.size : 1));
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): MPI must still be finalised.
}

}  // namespace allfold::preload
