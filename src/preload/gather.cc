#include "preload/gather.h"

#include <allfold/reduce.h>

#include <array>
#include <atomic>

#include "base/buffer_checks.h"
#include "base/device_pointer.h"
#include "mpi/collective.h"
#include "preload/duplications.h"
#include "preload/environment.h"
#include "topology/rendezvous.h"

namespace allfold::preload {
namespace {

using detail::Collective;

struct Summary {
  uint64_t count;
  Collective collective;
  DataType type;
  Op op;
  Mode mode;
  Algorithm algorithm;
  uint8_t bcubeBase;
  uint16_t protocol;

  bool operator==(const Summary&) const = default;
};

/// One size whatever the call and the version, so that ranks that disagree still meet. Small inputs
/// travel in it.
struct CallHeader {
  Summary summary;
  SetUpStatus status;
  bool validSettings;
  bool refuses;
  bool failed;
  bool mayCreate;
  uint32_t host;
  std::array<std::byte, 88> input{};
};
static_assert(sizeof(CallHeader) == 128 && std::has_unique_object_representations_v<CallHeader>);

/// A sleeping rank would move none of the program's messages.
detail::Nanoseconds neverSleep() {
  return detail::Nanoseconds::zero();
}

void allgather(const ProgramComm& comm, void* all, size_t bytesPerRank, detail::Scratch& memory,
               std::chrono::milliseconds timeout) {
  const auto bytes = static_cast<int>(bytesPerRank);
  if (comm.blocking) {
    allgatherBesideDuplication(comm, all, bytes);
    return;
  }
  detail::WaitPolicy policy;
  policy.timeout = timeout;
  policy.assist = neverSleep;
#ifdef OPEN_MPI
  policy.oversubscribed =
      false;  // It knows when there are more ranks than cores, and then yields itself.
#endif
  detail::runCollective("MPI_Iallgather", memory, policy, [&](MPI_Request* request) {
    return PMPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, all, bytes, MPI_BYTE, comm.handle, request);
  });
}

}  // namespace

Gather::Gather(const ProgramComm& comm, const detail::Arguments& arguments, size_t limit)
    : comm_(comm),
      arguments_(arguments),
      refuses_(arguments.localError != nullptr || !inspectBuffers()) {
  const size_t gathered = inputBytes_ <= limit / comm.count() ? inputBytes_ : 0;
  memory_.reserve(comm.count() * (sizeof(CallHeader) + sizeof(void*) + gathered));
}

void Gather::exchangeHeaders(const SetUpStatus& status) {
  const Options& options = environment().options;
  CallHeader own{
      {arguments_.count, arguments_.collective, arguments_.reduction.type().value_or(DataType{}),
       arguments_.reduction.op().value_or(Op{}), options.mode.value_or(Mode{}),
       options.algorithm.value_or(Algorithm{}), static_cast<uint8_t>(options.bcubeBase.value_or(0)),
       detail::kProtocol},
      status,
      environment().valid,
      refuses_,
      false,
      mayCreateFrom(comm_.handle),
      environment().host};
  if (!own.refuses && inputBytes_ <= own.input.size()) {
    detail::copyUnlessSame(own.input.data(), arguments_.in, inputBytes_);
  }
  const std::span headers(reinterpret_cast<CallHeader*>(memory_.data()), comm_.count());
  headers[comm_.own()] = own;
  exchange(memory_.data(), sizeof(CallHeader));
  status_ = status;
  for (const CallHeader& header : headers) {
    if (header.failed && failedRank_ == Error::kNoRank) {
      failedRank_ = static_cast<int>(&header - headers.data());
    }
    anyRefuses_ = anyRefuses_ || header.refuses;
    status_.serial = header.status.serial == status_.serial ? status_.serial : 0;
    status_.spent = std::max(status_.spent, header.status.spent);
    status_.full = status_.full || header.status.full;
    agreed_ = agreed_ && header.validSettings && header.summary == own.summary;
    sameVersion_ = sameVersion_ && header.summary.protocol == own.summary.protocol;
    oneHost_ = oneHost_ && header.host == own.host && header.host != 0;
    allMayCreate_ = allMayCreate_ && header.mayCreate;
  }
}

// The others may be far behind, so it waits only a while. MPI finishes it in the program's later
// calls.
void Gather::reportFailure(const ProgramComm& comm) noexcept {
  static std::array<CallHeader, Communicator::kMaxRanks>
      headers;                    // There may be no memory to allocate.
  static std::atomic_flag inUse;  // Sequentially consistent: it is a lock.
  if (inUse.test_and_set()) {
    return;
  }
  headers[comm.own()] = {};
  headers[comm.own()].failed = true;
  try {
    detail::Scratch none;
    allgather(comm, headers.data(), sizeof(CallHeader), none, std::chrono::seconds(1));
    inUse.clear();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the caller has its own error.
  }
}

/// Whether a Communicator would accept them.
bool Gather::inspectBuffers() {
  try {
    const size_t bytes = detail::checkedBytes(arguments_.count, arguments_.reduction.elementSize());
    const bool scatters = arguments_.collective == Collective::reduceScatter;
    inputBytes_ = detail::checkedBytes(bytes, scatters ? comm_.count() : 1);
    detail::checkBuffer(arguments_.in, inputBytes_, "input");
    detail::checkBuffer(arguments_.out, bytes, "output");
    if (bytes > 0) {
      detail::checkOnHost(arguments_.in, "input");
      detail::checkOnHost(arguments_.out, "output");
    }
    detail::checkOverlap(
        arguments_.in, inputBytes_, arguments_.out, bytes,
        arguments_.out == arguments_.in ||
            detail::addressOf(arguments_.out) ==
                detail::addressOf(arguments_.in) + (scatters ? comm_.own() * bytes : 0));
    return true;
  } catch (const Error&) {
    return false;
  }
}

void Gather::exchange(std::byte* all, size_t bytesPerRank) {
  allgather(comm_, all, bytesPerRank, memory_,
            environment().options.timeout.value_or(std::chrono::milliseconds::zero()));
}

void Gather::finish() {
  const std::span inputs(
      reinterpret_cast<const void**>(memory_.data() + comm_.count() * sizeof(CallHeader)),
      comm_.count());
  std::byte* first = memory_.data() + offsetof(CallHeader, input);
  size_t pitch = sizeof(CallHeader);
  if (inputBytes_ > sizeof(CallHeader::input)) {
    first = reinterpret_cast<std::byte*>(inputs.data() + inputs.size());
    pitch = inputBytes_;
    std::memcpy(first + comm_.own() * pitch, arguments_.in, pitch);
    exchange(first, pitch);
  }
  if (arguments_.collective == Collective::reduceScatter) {
    first += inputBytes_ / comm_.count() * comm_.own();
  }
  for (size_t rank = 0; rank < inputs.size(); ++rank) {
    inputs[rank] = first + rank * pitch;
  }
  fold(arguments_.out, inputs, arguments_.count, arguments_.reduction);
}

}  // namespace allfold::preload
