// The program's buffers as blocks of bytes, whatever their datatypes and wherever they lie.
#pragma once

#include "preload/call.h"
#include "preload/datatype.h"
#include "preload/foreign_gpus.h"
#include "preload/program_comm.h"
#include "reduce/copy.h"
#include "run/host_handshake.h"

namespace allfold::preload {

using detail::HostHandshake;

/// With MPI_BOTTOM, the offsets are addresses and the pointer may be null.
inline std::byte* displaced(const void* pointer, MPI_Count bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<std::byte*>(detail::addressOf(pointer) + static_cast<uintptr_t>(bytes));
}

struct Block {
  std::byte* data = nullptr;
  MPI_Count count = 0;
  const Datatype* datatype = nullptr;
  // The block is contiguous bytes in host memory, and can be copied without MPI.
  bool plain = true;

  size_t bytes() const { return static_cast<size_t>(count) * datatype->size; }
};

/// One buffer of a call: a single block, or one for each rank.
class Blocks {
 public:
  /// Returns false if the arguments are invalid, so that MPI must report the error.
  bool assign(const MpiBuffer& buffer, size_t blocks, bool varies) {
    // This repeats describe(), because reading back the copy that describe() returns stalls the CPU
    // for a fifth of a small call's time.
    if (const Datatype* named = NamedTypes::find(buffer.datatype)) {
      datatype_ = *named;
    } else {
      datatype_ = askMpiAbout(buffer.datatype);
    }
    data_ = buffer.data;
    count_ = buffer.count;
    bool negative = count_ < 0;
    bool empty = count_ == 0;
    if (varies) {
      if (buffer.counts.isNull() || buffer.starts.isNull()) {
        return false;
      }
      counts_ = buffer.counts;
      starts_ = buffer.starts;
      for (size_t index = 0; index < blocks; ++index) {
        negative = negative || counts_[index] < 0;
        empty = empty && counts_[index] == 0;
      }
    }
    plain_ = datatype_.gapless && (empty || isOnHost(data_));
    return datatype_.kind != Datatype::invalid && !negative &&
           (data_ != nullptr || empty || datatype_.kind == Datatype::derived);
  }

  Block operator[](size_t index) const {
    const bool varies = !counts_.isNull();
    const MPI_Count start = varies ? starts_[index] : static_cast<MPI_Count>(index) * count_;
    return {displaced(data_, start * datatype_.extent), varies ? counts_[index] : count_,
            &datatype_, plain_};
  }

  /// Returns block `index` as a buffer of its own, to stand in for MPI_IN_PLACE.
  Blocks only(size_t index) const {
    Blocks one = *this;
    one.data_ = (*this)[index].data;
    one.count_ = (*this)[index].count;
    one.counts_ = one.starts_ = {};
    return one;
  }

  /// Returns `inBuffer` if allfold's collectives can work directly on the blocks, and otherwise the
  /// flag that says why not.
  HostHandshake::Flags place() const {
    return plain_                      ? HostHandshake::inBuffer
           : !datatype_.isContiguous() ? HostHandshake::inDerivedType
           : isOnHost(data_)           ? HostHandshake::inBuffer
                                       : HostHandshake::inGpuBuffer;
  }

 private:
  Datatype datatype_;
  const void* data_ = nullptr;
  MPI_Count count_ = 0;
  List counts_;
  List starts_;
  bool plain_ = true;
};

/// The input and output of a call that does not reduce. A buffer that MPI ignores on this rank is
/// left empty.
struct Buffers {
  Buffers(const MpiCall& call, const FunctionRow& row, const ProgramComm& comm) {
    const detail::Pattern& pattern = detail::patternOf(row.collective);
    const bool varies = row.varies;
    gives = detail::Pattern::includes(pattern.givers, comm.rank, call.root);
    gets = detail::Pattern::includes(pattern.getters, comm.rank, call.root);
    const bool sendsInPlace = gives && call.send.data == MPI_IN_PLACE;
    const bool receivesInPlace = gets && call.receive.data == MPI_IN_PLACE;
    valid = call.root >= 0 && call.root < comm.size &&
            (!gives || sendsInPlace ||
             in.assign(call.send, comm.count(), varies && pattern.scatters())) &&
            (!gets || receivesInPlace ||
             out.assign(call.receive, comm.count(), varies && pattern.gathers())) &&
            (!sendsInPlace || (gets && pattern.gathers())) &&
            (!receivesInPlace || (gives && !pattern.gathers()));
    if (valid && sendsInPlace) {
      in = pattern.scatters() ? out : out.only(comm.own());
    } else if (valid && receivesInPlace) {
      out = in.only(comm.own());
    }
  }

  Blocks in;
  Blocks out;
  bool gives;
  bool gets;
  bool valid;
};

/// Copies blocks, with MPI_Pack and MPI_Unpack unless they are plain. An error is recorded and not
/// thrown, so that this rank stays in step with the others.
class Packer {
 public:
  explicit Packer(MPI_Comm comm) : comm_(comm) {}

  void pack(const Block& from, std::byte* to) {
    from.plain ? detail::copyBytes(to, from.data, from.bytes()) : packByMpi(from, to);
  }

  /// As in a receive, there may be fewer bytes than the block has room for.
  void unpack(const std::byte* from, size_t bytes, const Block& to) {
    to.plain&& bytes <= to.bytes() ? detail::copyBytes(to.data, from, bytes)
                                   : unpackByMpi(from, bytes, to);
  }

  void copy(const Block& from, const Block& to) {
    from.plain ? unpack(from.data, from.bytes(), to) : copyByMpi(from, to);
  }

  /// Keeps the first error. MPI has passed it to the error handler.
  void note(int status) { status_ = status_ == MPI_SUCCESS ? status : status_; }

  /// Returns how many of `bytes` fit into the block. If not all do, conclude() reports
  /// MPI_ERR_TRUNCATE.
  size_t fit(size_t bytes, const Block& to) {
    truncated_ = truncated_ || bytes > to.bytes();
    return std::min(bytes, to.bytes());
  }

  bool hasFailed() const { return status_ != MPI_SUCCESS; }

  /// Returns the call's status, and raises any truncation error. Call it only once the collective
  /// is over, because the error handler may start another.
  int conclude() const {
    return status_ == MPI_SUCCESS && truncated_ ? raiseTruncation() : status_;
  }

 private:
  void packByMpi(const Block& from, std::byte* to);
  void unpackByMpi(const std::byte* from, size_t bytes, const Block& to);
  void copyByMpi(const Block& from, const Block& to);
  int raiseTruncation() const;

  MPI_Comm comm_;
  int status_ = MPI_SUCCESS;
  bool truncated_ = false;
};

}  // namespace allfold::preload
