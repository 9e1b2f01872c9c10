// The MPI functions that the library stands in for. Each decides a call's route.
//
// The standard has all ranks give a predefined operation the same datatype, so a rank can pass a
// call on by itself for its operation, predefined type or communicator. Any other reason may be one
// rank's alone. It becomes a local error, which the others hear in the call's handshake.
#include <mpi.h>

#include <optional>

#include "preload/directory.h"
#include "preload/duplications.h"
#include "preload/environment.h"
#include "preload/errors.h"
#include "preload/foreign_gpus.h"
#include "preload/reductions.h"

namespace allfold::preload {
namespace {

using detail::Collective;

struct MpiCall {
  const void* send;
  void* receive;
  MPI_Count count;
  MPI_Datatype datatype;
  MPI_Op op;
  MPI_Comm comm;
};

/// A reason to pass the call on, or null.
const char* checkForeignGpus(const void* in, const void* out) noexcept {
  const char* localError = foreignGpuError(in);
  localError = localError == nullptr && out != in ? foreignGpuError(out) : localError;
  static std::atomic_flag logged;  // Relaxed: it guards no data.
  try {
    if (localError != nullptr && environment().log &&
        !logged.test_and_set(std::memory_order_relaxed)) {
      detail::logLine(detail::concat("a call goes to MPI, because ", localError));
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the other ranks are waiting.
  }
  return localError;
}

/// Whether the call was done. If not, nothing is written, and every rank passes it on.
template <Collective kCollective>
bool attempt(CommState& state, const MpiCall& call, const detail::PredefinedType* known, Op op) {
  const auto count = static_cast<size_t>(call.count);
  if (known == nullptr || call.count < 0 || call.receive == MPI_IN_PLACE ||
      (call.send == call.receive && count > 0)) {
    return state.run(kCollective, nullptr, nullptr, 0, {DataType::uint8, op},
                     "the call is MPI's to serve or refuse");
  }
  const void* in = call.send == MPI_IN_PLACE ? call.receive : call.send;
  const char* localError = count > 0 && hasForeignGpuRuntime(in, call.receive)
                               ? checkForeignGpus(in, call.receive)
                               : nullptr;
  return state.run(kCollective, in, call.receive, count, {known->type, op}, localError);
}

/// The call's status, or nothing if it is to be passed on.
template <Collective kCollective>
std::optional<int> serve(const MpiCall& call) {
  const PredefinedOp* op = findOperation(call.op);
  if (op == nullptr || ForeignTypes::has(call.datatype)) {
    return std::nullopt;
  }
  int status = MPI_SUCCESS;
  try {
    CommState* state = stateOf(call.comm);
    if (state == nullptr) {
      return std::nullopt;
    }
    const detail::PredefinedType* known = detail::findPredefined(call.datatype);
    if (known != nullptr && !op->takes(known->family)) {
      return std::nullopt;
    }
    if (known == nullptr && !isDerived(call.datatype)) {
      ForeignTypes::add(call.datatype);
      return std::nullopt;
    }
    const bool done = attempt<kCollective>(*state, call, known, op->op);
    return done ? std::optional(MPI_SUCCESS) : std::nullopt;
  } catch (const std::exception& error) {
    status = statusOf(error);
  }
  // Outside the catch block, since a handler may throw or jump.
  PMPI_Comm_call_errhandler(call.comm, status);
  return status;
}

template <Collective kCollective, auto kPassOn, typename Count>
int route(const void* send, void* receive, Count count, MPI_Datatype datatype, MPI_Op op,
          MPI_Comm comm) {
  const std::optional<int> status = serve<kCollective>({send, receive, count, datatype, op, comm});
  return status ? *status : kPassOn(send, receive, count, datatype, op, comm);
}

template <typename Start>
[[maybe_unused]] int duplicate(MPI_Comm original, const MPI_Request* request, Start start) {
  int status = MPI_SUCCESS;
  try {
    std::list<Duplication> room(1);
    CommState* state = stateOf(original, Purpose::other);
    status = start();
    if (status == MPI_SUCCESS) {
      noteDuplication(original, *request, room);
      if (state != nullptr && state != &CommState::failed()) {
        state->noteDuplication();
      }
    }
    return status;
  } catch (const std::exception& error) {
    status = statusOf(error);
  }
  PMPI_Comm_call_errhandler(original, status);
  return status;
}

}  // namespace
}  // namespace allfold::preload

using allfold::detail::Collective;
using allfold::preload::FreeingScope;
using allfold::preload::route;

// NOLINTBEGIN(readability-identifier-naming): MPI fixes the names.
extern "C" {

ALLFOLD_API int MPI_Allreduce(const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype,
                              MPI_Op op, MPI_Comm comm) {
  return route<Collective::allreduce, PMPI_Allreduce>(sendbuf, recvbuf, count, datatype, op, comm);
}

ALLFOLD_API int MPI_Reduce_scatter_block(const void* sendbuf, void* recvbuf, int recvcount,
                                         MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {
  return route<Collective::reduceScatter, PMPI_Reduce_scatter_block>(sendbuf, recvbuf, recvcount,
                                                                     datatype, op, comm);
}

#if MPI_VERSION >= 4  // One rank may use these where another uses the forms above.
ALLFOLD_API int MPI_Allreduce_c(const void* sendbuf, void* recvbuf, MPI_Count count,
                                MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {
  return route<Collective::allreduce, PMPI_Allreduce_c>(sendbuf, recvbuf, count, datatype, op,
                                                        comm);
}

ALLFOLD_API int MPI_Reduce_scatter_block_c(const void* sendbuf, void* recvbuf, MPI_Count recvcount,
                                           MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {
  return route<Collective::reduceScatter, PMPI_Reduce_scatter_block_c>(sendbuf, recvbuf, recvcount,
                                                                       datatype, op, comm);
}
#endif

#ifdef OPEN_MPI
ALLFOLD_API int MPI_Comm_idup(MPI_Comm comm, MPI_Comm* newcomm, MPI_Request* request) {
  return allfold::preload::duplicate(comm, request,
                                     [&] { return PMPI_Comm_idup(comm, newcomm, request); });
}

#if OMPI_MAJOR_VERSION >= 5
ALLFOLD_API int MPI_Comm_idup_with_info(MPI_Comm comm, MPI_Info info, MPI_Comm* newcomm,
                                        MPI_Request* request) {
  return allfold::preload::duplicate(
      comm, request, [&] { return PMPI_Comm_idup_with_info(comm, info, newcomm, request); });
}
#endif
#endif

ALLFOLD_API int MPI_Comm_free(MPI_Comm* comm) {
  const FreeingScope scope(comm);
  return PMPI_Comm_free(comm);
}

ALLFOLD_API int MPI_Comm_disconnect(MPI_Comm* comm) {
  const FreeingScope scope(comm);
  return PMPI_Comm_disconnect(comm);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
