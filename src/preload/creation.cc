#include "preload/creation.h"

#include <alloca.h>

#include "base/bruck.h"
#include "base/scratch.h"
#include "mpi/network.h"
#include "mpi/status.h"
#include "preload/directory.h"
#include "preload/next.h"
#include "preload/report.h"

namespace allfold::preload {
namespace {

using namespace std::chrono_literals;
using detail::Card;
using detail::checkMpi;
using detail::Message;

bool worldReports = false;  // Written in MPI_Init.

/// An allgather by point-to-point messages on a new communicator. This rank's block comes first in
/// `all`. In each round, `wait` gets the receives and all the requests. Nothing is allocated, so a
/// rank that is out of memory still takes part.
template <typename Wait>
void allgatherOnNew(const ProgramComm& comm, void* all, size_t bytes, Wait wait) {
  const auto exchange = [&](std::span<const Message> sends, std::span<const Message> receives) {
    std::array<MPI_Request, size_t{2} * detail::kBruckRadix> requests;
    for (size_t index = 0; index < sends.size(); ++index) {
      const Message& in = receives[index];
      const Message& out = sends[index];
      checkMpi(PMPI_Isend(out.data, static_cast<int>(out.bytes), MPI_BYTE, out.peer, kUnlikelyTag,
                          comm.handle, &requests[sends.size() + index]),
               "MPI_Isend");
      checkMpi(PMPI_Irecv(in.data, static_cast<int>(in.bytes), MPI_BYTE, in.peer, kUnlikelyTag,
                          comm.handle, &requests[index]),
               "MPI_Irecv");
    }
    wait(receives, std::span(requests).first(2 * sends.size()));
  };
  detail::bruckAllgather(comm.rank, comm.size, static_cast<std::byte*>(all), bytes, exchange);
}

void waitForAll(std::span<const Message> /*receives*/, std::span<MPI_Request> requests) {
  checkMpi(ALLFOLD_MPI_OWN(Waitall)(static_cast<int>(requests.size()), requests.data(),
                                    MPI_STATUSES_IGNORE),
           "MPI_Waitall");
}

// How long to wait for a rank to show that it has the preload. All ranks have just been in the same
// MPI call, so one that takes longer will never answer.
std::chrono::milliseconds timeToAnswer(const ProgramComm& comm) {
  const std::chrono::milliseconds usual = 10s + comm.size * 10ms;
  try {
    return detail::resolveSettings({}).timeout.value_or(usual);
  } catch (const std::exception&) {
    return usual;  // The set-up reports a bad setting.
  }
}

/// Throws if some rank does not answer in time. Returns whether all ranks have ALLFOLD_REPORT.
bool checkAllHaveThePreload(const ProgramComm& comm) {
  const detail::WaitPolicy policy{.timeout = timeToAnswer(comm)};
  const auto waitInTime = [&](std::span<const Message> receives, std::span<MPI_Request> requests) {
    detail::Backoff backoff(policy, 0);
    for (size_t index = 0; index < receives.size();) {
      int done = 0;
      checkMpi(ALLFOLD_MPI_OWN(Test)(&requests[index], &done, MPI_STATUS_IGNORE), "MPI_Test");
      if (done == 0) {
        std::this_thread::sleep_for(backoff.rest(receives[index].peer));
      }
      index += done != 0 ? 1 : 0;
    }
    waitForAll(receives, requests);
  };
  detail::Scratch memory;
  const std::span reports(memory.reserve(comm.count()), comm.count());
  reports.front() = std::byte{isReporting()};
  try {
    allgatherOnNew(comm, reports.data(), 1, waitInTime);
  } catch (const Error& error) {
    memory.leak();  // MPI may still write to it.
    if (error.code() != ErrorCode::timeout) {
      throw;
    }
    const Error cause = detail::reworded(
        error, "some ranks seem to lack LD_PRELOAD=liballfold_preload.so, which all must have: ");
    detail::logLine(detail::reasonOf(cause));  // Open MPI may lose the text of a fatal error.
    throw Error(cause);
  }
  return std::ranges::count(reports, std::byte{}) == 0;
}

// allfold's private communicator is made by a split. MPI_Comm_dup would run the copy callbacks of
// the program's attributes.
Communicator setUp(const ProgramComm& comm) {
  return detail::setUpOverMpi({}, 0ms, [&](const detail::WaitPolicy& /*policy*/) {
    MPI_Comm own = MPI_COMM_NULL;
    checkMpi(ALLFOLD_MPI_OWN(Comm_split)(comm.handle, 0, comm.rank, &own), "MPI_Comm_split");
    return own;
  });
}

// Joins a team on the parent's set-up if all ranks can. A rank whose parent has no usable state, or
// that cannot get a mailbox, sends an empty card. All ranks then make a full set-up, which reports
// any failure itself.
Communicator joinOrSetUp(const ProgramComm& comm, CommState* parent) {
  std::optional<detail::NewTeam> team;
  try {
    if (parent != nullptr && !parent->error()) {
      team.emplace(parent->team());
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): see above.
  }
  // On the stack, so that a rank that has no memory still takes part.
  const std::span cards(static_cast<Card*>(alloca(comm.count() * sizeof(Card))), comm.count());
  cards.front() = team ? team->card() : Card{};
  allgatherOnNew(comm, cards.data(), sizeof(Card), waitForAll);
  if (team &&
      std::cmp_equal(std::ranges::count(cards, team->card().roster, &Card::roster), comm.size)) {
    return team->join(cards, comm.rank);
  }
  if (team) {
    team->cancel();
  }
  return setUp(comm);
}

template <typename Make>
void serveWith(const ProgramComm& comm, Make make) {
  std::optional<Communicator> team;
  std::optional<Error> error;
  try {
    team = make();
  } catch (const Error& failure) {
    error = failure;
  } catch (const std::bad_alloc&) {
    error = detail::currentError(comm.rank);
  }
  OwnedState state(&CommState::outOfMemory());
  try {
    if (team) {
      state.reset(new CommState(comm.handle, std::move(*team)));
    } else if (error) {
      state.reset(new CommState(*error));
    }
  } catch (const std::bad_alloc&) {
    if (team) {
      detail::Adapter::failCall(*team);
    }
  }
  attachState(comm.handle, std::move(state));
}

}  // namespace

void serveChild(MPI_Comm comm, MPI_Comm parent) {
  if (whyNotServed(comm) == Reason::unseen) {
    const ProgramComm child(comm);
    serveWith(child, [&] { return joinOrSetUp(child, stateOf(parent)); });
  }
}

void serveWithSetUp(MPI_Comm comm) {
  if (whyNotServed(comm) == Reason::unseen) {
    const ProgramComm made(comm);
    const bool allReport = checkAllHaveThePreload(made);
    if (comm == MPI_COMM_WORLD) {
      worldReports = allReport;
    }
    serveWith(made, [&] { return setUp(made); });
  }
}

bool allRanksReport() {
  return worldReports;
}

}  // namespace allfold::preload
