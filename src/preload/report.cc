#include "preload/report.h"

#include <unistd.h>

#include <array>
#include <mutex>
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

// NOLINTBEGIN(bugprone-throwing-static-initialization): made at load, so no call can fail.
const pid_t loadedBy = getpid();

// `report` and `openRequests` are never destroyed: destructors may still call MPI at exit.
detail::Report& report = *new detail::Report;
auto& openRequests = *new std::unordered_map<MPI_Request, detail::CallKind>;  // Collectives only.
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

/// The size of the larger of this rank's two buffers.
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

// Identifies the call's ranks if their times can show which one was late, and otherwise returns 0.
// That needs all ranks to wait for the last one. Senders to a root need not wait, and neither does
// a rank in a call that returns a request.
uint64_t membersIfAllWait(const MpiCall& call, CallForm form) {
  if (form != CallForm::plain || call.request != nullptr || call.function > Function::alltoallw ||
      call.pattern().getters == detail::Ranks::root) {
    return 0;
  }
  CommState* state = stateOf(call.comm);
  return state != nullptr && !state->error() ? detail::Adapter::rankSetIdOf(state->team()) : 0;
}

void print(const detail::CallCounts& counts, int size) {
  detail::logLine(counts.kinds.empty()
                      ? "no collective call was seen. The program made none, or it finds MPI's "
                        "functions with dlopen and dlsym, which goes past any preload."
                      : counts.table(size));
}

// Collects the ranks' counts on a private communicator, where none of the program's receives can
// take a message.
void collectOverMpi(detail::CallCounts& counts, const ProgramComm& world) {
  MPI_Comm own = MPI_COMM_NULL;
  detail::checkMpi(ALLFOLD_MPI_OWN(Comm_split)(world.handle, 0, world.rank, &own),
                   "MPI_Comm_split");
  const auto send = [&](const std::string& message, int receiver) {
    PMPI_Send(message.data(), static_cast<int>(message.size()), MPI_CHAR, receiver, 0, own);
  };
  const auto receive = [&](int sender) {
    MPI_Status status{};
    int length = 0;
    detail::checkMpi(PMPI_Probe(sender, 0, own, &status), "MPI_Probe");
    PMPI_Get_count(&status, MPI_CHAR, &length);
    std::string message(static_cast<size_t>(length), '\0');
    detail::checkMpi(PMPI_Recv(message.data(), length, MPI_CHAR, sender, 0, own, &status),
                     "MPI_Recv");
    return message;
  };
  counts.collect(world.rank, world.size, {send, receive});
  ALLFOLD_MPI_OWN(Comm_free)(&own);
}

// Prints the report if the preload has not seen MPI_Finalize. MPI can no longer say which rank this
// is, so the launcher's variables are used. A shell that starts the program has the preload too,
// but prints nothing, since it has not initialised MPI.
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
  const detail::CallCounts own = report.take();
  if ((initialized != 0 || !own.kinds.empty()) &&
      std::ranges::none_of(std::array{"PMIX_RANK", "PMI_RANK"}, isLaterRank)) {
    print(own, 1);
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the process is ending.
}

}  // namespace

// A bad value turns the report off here. The first call that allfold takes reports the error.
bool readReportSetting() noexcept try { return detail::reportSetting(); } catch (...) {
  return false;
}

void Timer::addCall(const MpiCall& call, CallForm form, Reason passedOn, int status) const noexcept
    try {
  const Clock::duration time = Clock::now() - start_;
  const bool succeeded = status == MPI_SUCCESS;
  const detail::CallKind kind(
      nameOf(static_cast<size_t>(call.function), form),
      passedOn == Reason::none
          ? std::string(detail::CallKind::kTaken)
          : detail::concat("passed on: ", kReasons[static_cast<size_t>(passedOn)]),
      succeeded ? membersIfAllWait(call, form) : 0);
  report.addCall(kind, succeeded ? bytesOf(call) : 0, time);
  if (succeeded && call.request != nullptr) {
    const std::scoped_lock lock(openRequestsMutex);
    openRequests[*call.request] = kind;
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only the report loses by it.
}

void Timer::addTime(const detail::CallKind& kind) const noexcept {
  report.addTime(kind, Clock::now() - start_);
}

WaitTimer::WaitTimer(std::span<const MPI_Request> requests) noexcept {
  if (!isReporting()) {
    return;
  }
  const std::scoped_lock lock(openRequestsMutex);
  for (const MPI_Request& request : requests) {
    if (const auto found = openRequests.find(request); found != openRequests.end()) {
      kind_ = kind_.value_or(found->second);
      try {
        collectives_.emplace_back(&request, request);
      } catch (const std::bad_alloc&) {
        openRequests.erase(found);
      }
    }
  }
}

// Forgets the requests that have ended, because MPI reuses their handles for later requests of any
// kind.
WaitTimer::~WaitTimer() {
  if (kind_) {
    timer_.addTime(*kind_);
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

// A launcher may set ALLFOLD_REPORT only on its own host, so the counts are collected only if all
// ranks have the variable.
void printReport() noexcept try {
  if (!isReporting() || !detail::mpiHasWorld()) {
    return;
  }
  hasReported = true;
  const ProgramComm world(MPI_COMM_WORLD);
  detail::CallCounts counts = report.take();
  if (allRanksReport() && !isRevoked(world.handle)) {
    collectOverMpi(counts, world);
  }
  if (world.rank == 0) {
    print(counts, world.size);
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): MPI must still be finalised.
}

}  // namespace allfold::preload
