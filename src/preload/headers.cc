#include "preload/headers.h"

#include <array>
#include <atomic>

#include "mpi/collective.h"
#include "preload/duplications.h"
#include "preload/environment.h"
#include "preload/group.h"
#include "preload/operations.h"
#include "preload/report.h"
#include "topology/rendezvous.h"

namespace allfold::preload {
namespace {

using detail::Collective;

struct Summary {
  uint64_t count;
  Collective collective;
  std::array<uint8_t, 2> reduction;
  Mode mode;
  Algorithm algorithm;
  uint8_t bcubeBase;
  uint16_t protocol;

  bool operator==(const Summary&) const = default;
};

/// One size whatever the call and the version, so that ranks that disagree still meet.
struct CallHeader {
  Summary summary;
  uint64_t serial;
  uint32_t spent;
  bool full;
  bool hasTimeout;
  bool hasThreads;
  bool reports;
  bool validSettings;
  bool refuses;
  bool failed;
  bool mayCreate;
  uint32_t host;
  int32_t root;
  uint32_t counts;  // A digest.
  std::array<std::byte, Headers::kInputBytes> input{};
};
static_assert(sizeof(CallHeader) == 128 && std::has_unique_object_representations_v<CallHeader>);

// What an exchange among all of the job's ranks has shown. Relaxed: they guard no data.
std::atomic<bool> jobMayBlock = false;
std::atomic<bool> jobHasSilentRank = false;
std::atomic<bool> jobIsKnown = false;

// Without threads, each rank meets that exchange and this one in the same order.
bool mayBlock(const ProgramComm& comm) {
  return comm.mayBlock || (jobMayBlock.load(std::memory_order_relaxed) &&
                           detail::mpiSessions == 0 && Group(comm.handle).isWithinWorld());
}

void learnAboutJob(const ProgramComm& comm, std::span<const CallHeader> headers) {
  if (jobIsKnown.load(std::memory_order_relaxed) || detail::mpiSessions > 0) {
    return;
  }
  int size = 0;
  PMPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size == comm.size && Group(comm.handle).isWithinWorld()) {
    jobMayBlock.store(comm.mayBlock && std::ranges::none_of(headers, &CallHeader::hasThreads),
                      std::memory_order_relaxed);
    jobHasSilentRank.store(!std::ranges::all_of(headers, &CallHeader::reports),
                           std::memory_order_relaxed);
    jobIsKnown.store(true, std::memory_order_relaxed);
  }
}

/// A sleeping rank would move none of the program's messages.
detail::Nanoseconds neverSleep() {
  return detail::Nanoseconds::zero();
}

void allgather(const ProgramComm& comm, void* all, detail::Scratch& memory,
               std::chrono::milliseconds timeout) {
  constexpr int kBytes = sizeof(CallHeader);
  if (comm.besideDuplication) {
    allgatherBesideDuplication(comm, all, kBytes);
    return;
  }
  if (mayBlock(comm)) {
    detail::checkMpi(PMPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, all, kBytes, MPI_BYTE, comm.handle),
                     "MPI_Allgather");
    return;
  }
  detail::WaitPolicy policy;
  policy.timeout = timeout;
  policy.assist = neverSleep;
#ifdef OPEN_MPI
  // It knows when there are more ranks than cores, and then yields itself.
  policy.oversubscribed = false;
#endif
  detail::runCollective("MPI_Iallgather", memory, policy, [&](MPI_Request* request) {
    return PMPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, all, kBytes, MPI_BYTE, comm.handle, request);
  });
}

}  // namespace

Headers::Headers(ProgramComm& comm, detail::Scratch& memory, const detail::Arguments& arguments,
                 std::span<const size_t> counts, std::span<const std::byte> input, bool refuses)
    : comm_(comm),
      memory_(memory),
      arguments_(arguments),
      counts_(counts),
      input_(input),
      refuses_(refuses) {
  memory_.reserve(comm.count() * sizeof(CallHeader));
}

void Headers::exchange(const SetUpStatus& status) {
  const Environment& settings = environment();
  const Options& options = settings.options;
  const auto timeout = options.timeout.value_or(std::chrono::milliseconds::zero());
  const uint32_t code = codeOf(arguments_.reduction);
  CallHeader own{.summary = {arguments_.count,
                             arguments_.collective,
                             {static_cast<uint8_t>(code >> 8), static_cast<uint8_t>(code)},
                             options.mode.value_or(Mode{}),
                             options.algorithm.value_or(Algorithm{}),
                             static_cast<uint8_t>(options.bcubeBase.value_or(0)),
                             detail::kProtocol},
                 .serial = status.serial,
                 .spent = status.spent,
                 .full = status.full,
                 .hasTimeout = timeout.count() != 0,
                 .hasThreads = detail::mpiThreadLevel() == MPI_THREAD_MULTIPLE,
                 .reports = isReporting(),
                 .validSettings = settings.valid,
                 .refuses = refuses_,
                 .failed = false,
                 .mayCreate = comm_.mayBlock || mayCreateFrom(comm_.handle),
                 .host = settings.host,
                 .root = arguments_.root,
                 .counts = detail::shortDigestOf(std::as_bytes(counts_))};
  if (!refuses_ && input_.size() <= own.input.size()) {
    detail::copyUnlessSame(own.input.data(), input_.data(), input_.size());
  }
  const std::span headers(reinterpret_cast<CallHeader*>(memory_.data()), comm_.count());
  headers[comm_.own()] = own;
  allgather(comm_, memory_.data(), memory_, timeout);
  status_ = status;
  for (const CallHeader& header : headers) {
    if (header.failed && failedRank_ == Error::kNoRank) {
      failedRank_ = static_cast<int>(&header - headers.data());
    }
    anyRefuses_ = anyRefuses_ || header.refuses;
    status_.serial = header.serial == status_.serial ? status_.serial : 0;
    status_.spent = std::max(status_.spent, header.spent);
    status_.full = status_.full || header.full;
    agreed_ = agreed_ && header.validSettings && header.summary == own.summary &&
              header.root == own.root && header.counts == own.counts;
    sameVersion_ = sameVersion_ && header.summary.protocol == own.summary.protocol;
    oneHost_ = oneHost_ && header.host == own.host && header.host != 0;
    allMayCreate_ = allMayCreate_ && header.mayCreate;
  }
  if (sameVersion_) {
    comm_.mayBlock = oneHost_ && std::ranges::none_of(headers, &CallHeader::hasTimeout);
    learnAboutJob(comm_, headers);
  }
}

const std::byte* Headers::inputOf(size_t rank) const {
  return memory_.data() + rank * sizeof(CallHeader) + offsetof(CallHeader, input);
}

// The others may be far behind, so it waits only a while if it can. MPI then finishes it in the
// program's later calls.
void Headers::reportFailure(const ProgramComm& comm) noexcept {
  // There may be no memory to allocate.
  static std::array<CallHeader, Communicator::kMaxRanks> headers;
  static std::atomic_flag inUse;  // Sequentially consistent: it is a lock.
  if (inUse.test_and_set()) {
    return;
  }
  headers[comm.own()] = {};
  headers[comm.own()].failed = true;
  try {
    detail::Scratch none;
    allgather(comm, headers.data(), none, std::chrono::seconds(1));
    inUse.clear();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the caller has its own error.
  }
}

bool someRankDoesNotReport() {
  return jobHasSilentRank.load(std::memory_order_relaxed);
}

}  // namespace allfold::preload
