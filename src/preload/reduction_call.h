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

  /// For a predefined operation, whose elements travel with their padding: whether a rank can post
  /// its input, and need not stay for the others.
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
  void* out;  // Null unless the rank gets.
  MPI_Count inCount;
  MPI_Count outCount;
  MPI_Count outStart = 0;  // Of the rank's block, in the input.
  bool gets;
  bool inPlace;
  bool valid;

 private:
  void countBlocks(const ProgramComm& comm);
};

/// For a call that can no longer be passed on when a rank finds that its buffers are on a GPU: they
/// are then replaced by copies in host memory, which MPI makes. The datatype is predefined.
class HostBuffers {
 public:
  explicit HostBuffers(const ReductionCall& call) : in(call.in), out(call.out) {
    if (!call.inputIsOnHost() || !call.outputIsOnHost()) [[unlikely]] {
      copyIn(call);
    }
  }

  /// On one of the program's threads, once `out` has the result.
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
