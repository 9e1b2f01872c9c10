// The arguments of a call that reduces, with MPI_IN_PLACE and the counts worked out.
#pragma once

#include <optional>

#include "base/scratch.h"
#include "preload/blocks.h"

namespace allfold::preload {

struct ReductionCall {
  ReductionCall(const MpiCall& given, const Datatype& type, const ProgramComm& comm)
      : call(given), datatype(type) {
    const detail::Pattern& pattern = call.pattern();
    gets = detail::Pattern::includes(pattern.getters, comm.rank, call.root);
    inPlace = call.send.data == MPI_IN_PLACE;
    out = gets ? const_cast<void*>(call.receive.data) : nullptr;
    in = inPlace ? out : call.send.data;
    inCount = outCount = call.send.count;
    valid = inCount >= 0;
    if (pattern.scatters()) {
      countBlocks(comm);
    }
    const bool mayBeBottom = datatype.kind == Datatype::derived;
    valid = valid && datatype.kind != Datatype::invalid && call.root >= 0 &&
            call.root < comm.size && out != MPI_IN_PLACE && (gets || !inPlace) &&
            (inCount == 0 || in != nullptr || mayBeBottom) &&
            (outCount == 0 || !gets || ((out != nullptr || mayBeBottom) && (inPlace || in != out)));
  }

  size_t inBytes() const { return static_cast<size_t>(inCount) * datatype.size; }

  /// Whether the input fits a mailbox entry, so that a rank can post it and need not wait for the
  /// others. This is for predefined operations, whose elements travel with their padding.
  bool fitsEntry(const ProgramComm& comm) const {
    const size_t most = HostHandshake::mostUnawaitedBytes(comm.count());
    return valid && std::cmp_less_equal(inCount, most) &&
           std::cmp_less_equal(inCount * datatype.extent, most);
  }

  bool inputIsOnHost() const { return inCount == 0 || isOnHost(in); }
  bool outputIsOnHost() const { return outCount == 0 || !gets || isOnHost(out); }

  const MpiCall& call;
  const Datatype& datatype;
  const void* in;
  void* out;  // Null unless this rank gets a result.
  MPI_Count inCount;
  MPI_Count outCount;
  MPI_Count outStart = 0;  // The element of the input at which this rank's block starts.
  bool gets;
  bool inPlace;
  bool valid;

 private:
  void countBlocks(const ProgramComm& comm);
};

/// A call's buffers in host memory. Buffers on a GPU are replaced by copies, which MPI makes. This
/// is for calls that cannot be passed on to MPI, because the ranks do not agree on a route first.
/// The datatype must be predefined.
class HostBuffers {
 public:
  explicit HostBuffers(const ReductionCall& call) : in(call.in), out(call.out) {
    if (!call.inputIsOnHost() || !call.outputIsOnHost()) [[unlikely]] {
      copyIn(call);
    }
  }

  /// Copies the result back to the program's buffer, if `out` is a copy. It calls MPI, so only a
  /// thread of the program's may call it.
  void copyOut() {
    if (copy_) [[unlikely]] {
      copyOutByMpi();
    }
  }

  const void* in;
  void* out;

 private:
  struct Copy {
    Datatype datatype;
    MPI_Count count;
    void* out;
    MPI_Comm comm;
    detail::Scratch memory;
  };

  void copyIn(const ReductionCall& call);
  void copyOutByMpi();

  std::unique_ptr<Copy> copy_;
};

}  // namespace allfold::preload
