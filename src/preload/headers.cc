#include "preload/headers.h"

#include <array>
#include <atomic>

#include "mpi/collective.h"
#include "preload/duplications.h"
#include "preload/environment.h"
#include "preload/group.h"
#include "preload/next.h"
#include "preload/operations.h"
#include "preload/report.h"

namespace allfold::preload {
namespace {

using detail::Collective;

struct Summary {
  uint64_t count;
  Collective collective;
  Mode mode;
  Compression compression;
  Algorithm algorithm;
  uint16_t bcubeBase;
  uint16_t reduction;

  bool operator==(const Summary&) const = default;
};

/// The inline input follows it. Their size does not depend on the current call, so that ranks that
/// disagree still meet.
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
};
static_assert(std::has_unique_object_representations_v<CallHeader>);

// Of all ranks' inline inputs. Beyond it, a reduction of MPI's is the faster.
constexpr size_t kMostInlineBytes = 6 * detail::kKiB;

size_t pitchOf(const ProgramComm& comm) {
  return sizeof(CallHeader) + comm.inlineBytes;
}

CallHeader& headerOf(const ProgramComm& comm, std::byte* all, size_t rank) {
  return *reinterpret_cast<CallHeader*>(all + rank * pitchOf(comm));
}

// What an exchange among all of the job's ranks has shown. Relaxed: they guard no data.
std::atomic<bool> jobMayBlock = false;
std::atomic<bool> jobReports = false;
std::atomic<bool> jobIsKnown = false;

// Without threads, each rank meets that exchange and this one in the same order.
bool mayBlock(const ProgramComm& comm) {
  return comm.mayBlock || (jobMayBlock.load(std::memory_order_relaxed) && detail::mpiHasWorld() &&
                           Group(comm.handle).isWithinWorld());
}

void learnAboutJob(const ProgramComm& comm, bool anyHasThreads, bool allReport) {
  if (jobIsKnown.load(std::memory_order_relaxed) || !detail::mpiHasWorld()) {
    return;
  }
  int size = 0;
  PMPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size == comm.size && Group(comm.handle).isWithinWorld()) {
    jobMayBlock.store(comm.mayBlock && !anyHasThreads, std::memory_order_relaxed);
    jobReports.store(allReport, std::memory_order_relaxed);
    jobIsKnown.store(true, std::memory_order_relaxed);
  }
}

/// A sleeping rank would move none of the program's messages.
detail::Nanoseconds neverSleep() {
  return detail::Nanoseconds::zero();
}

void allgather(const ProgramComm& comm, void* all, detail::Scratch& memory,
               std::chrono::milliseconds timeout) {
  const auto bytes = static_cast<int>(pitchOf(comm));
  if (comm.besideDuplication) {
    allgatherBesideDuplication(comm, all, bytes);
    return;
  }
  if (mayBlock(comm)) {
    detail::checkMpi(
        ALLFOLD_MPIS(Allgather)(MPI_IN_PLACE, 0, MPI_BYTE, all, bytes, MPI_BYTE, comm.handle),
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
    return ALLFOLD_MPIS(Iallgather)(MPI_IN_PLACE, 0, MPI_BYTE, all, bytes, MPI_BYTE, comm.handle,
                                    request);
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
  memory_.reserve(comm.count() * pitchOf(comm));
}

void Headers::exchange(const SetUpStatus& status) {
  const Environment& settings = environment();
  const Options& options = settings.options;
  const auto timeout = options.timeout.value_or(std::chrono::milliseconds::zero());
  const CallHeader own{
      .summary = {arguments_.count, arguments_.collective, options.mode.value_or(Mode{}),
                  options.compression.value_or(Compression{}),
                  options.algorithm.value_or(Algorithm{}),
                  static_cast<uint16_t>(options.bcubeBase.value_or(0)),
                  static_cast<uint16_t>(codeOf(arguments_.reduction))},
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
  std::byte* all = memory_.data();
  headerOf(comm_, all, comm_.own()) = own;
  const size_t used = !refuses_ && input_.size() <= comm_.inlineBytes ? input_.size() : 0;
  std::byte* room = all + comm_.own() * pitchOf(comm_) + sizeof(own);
  std::fill(std::copy_n(input_.data(), used, room), room + comm_.inlineBytes, std::byte{});
  allgather(comm_, all, memory_, timeout);
  status_ = status;
  bool anyHasTimeout = false;
  bool anyHasThreads = false;
  bool allReport = true;
  for (size_t rank = 0; rank < comm_.count(); ++rank) {
    const CallHeader& header = headerOf(comm_, all, rank);
    if (header.failed && failedRank_ == Error::kNoRank) {
      failedRank_ = static_cast<int>(rank);
    }
    anyHasTimeout = anyHasTimeout || header.hasTimeout;
    anyHasThreads = anyHasThreads || header.hasThreads;
    allReport = allReport && header.reports;
    anyRefuses_ = anyRefuses_ || header.refuses;
    status_.serial = header.serial == status_.serial ? status_.serial : 0;
    status_.spent = std::max(status_.spent, header.spent);
    status_.full = status_.full || header.full;
    agreed_ = agreed_ && header.validSettings && header.summary == own.summary &&
              header.root == own.root && header.counts == own.counts;
    oneHost_ = oneHost_ && header.host == own.host && header.host != 0;
    allMayCreate_ = allMayCreate_ && header.mayCreate;
  }
  comm_.mayBlock = oneHost_ && !anyHasTimeout;
  learnAboutJob(comm_, anyHasThreads, allReport);
}

const std::byte* Headers::inputOf(size_t rank) const {
  return memory_.data() + rank * pitchOf(comm_) + sizeof(CallHeader);
}

void Headers::expectSimilarCall() {
  const size_t bytes = roundUp(input_.size(), alignof(std::max_align_t));
  comm_.inlineBytes = std::max(bytes <= kMostInlineBytes / comm_.count() ? bytes : 0,
                               ProgramComm::kLeastInlineBytes);
}

// The others may be far behind, so it waits only a while if it can. MPI then finishes it in the
// program's later calls.
void Headers::reportFailure(const ProgramComm& comm) noexcept {
  // There may be no memory to allocate.
  constexpr size_t kBytes = sizeof(CallHeader) + ProgramComm::kLeastInlineBytes;
  alignas(CallHeader) static std::array<std::byte, Communicator::kMaxRanks * kBytes> headers;
  static std::atomic_flag inUse;  // Sequentially consistent: it is a lock.
  if (inUse.test_and_set()) {
    return;
  }
  CallHeader& own = headerOf(comm, headers.data(), comm.own()) = {};
  own.failed = true;
  try {
    detail::Scratch none;
    allgather(comm, headers.data(), none, std::chrono::seconds(1));
    inUse.clear();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the caller has its own error.
  }
}

bool allRanksReport() {
  return jobReports.load(std::memory_order_relaxed);
}

}  // namespace allfold::preload
