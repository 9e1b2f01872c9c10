// The data of one row, and its check.
#pragma once

#include <allfold/communicator.h>
#include <allfold/index.h>
#include <allfold/types.h>

#include <array>
#include <cstddef>
#include <vector>

namespace bench {

enum class Collective : uint8_t {
  allreduce,
  reduceScatter,
  allgather,
  reduce,
  broadcast,
  alltoall,
  gather,
  scatter,
  barrier
};

inline constexpr std::array<std::string_view, 9> kCollectiveNames{
    "allreduce", "reduce-scatter", "allgather", "reduce", "broadcast",
    "alltoall",  "gather",         "scatter",   "barrier"};

constexpr bool hasRoot(Collective collective) {
  return collective == Collective::reduce || collective == Collective::broadcast ||
         collective == Collective::gather || collective == Collective::scatter;
}

/// What a contender says of its results.
enum class Promise : uint8_t {
  anyOrder,
  oneOrder,
  compressed,  // Within the error of compression where that applies, and of any order elsewhere.
};

inline Promise promiseOf(const allfold::Communicator& comm) {
  const bool isLossy = comm.compression() == allfold::Compression::bfloat16 ||
                       comm.compression() == allfold::Compression::int8;
  return isLossy                               ? Promise::compressed
         : comm.mode() == allfold::Mode::exact ? Promise::oneOrder
                                               : Promise::anyOrder;
}

/// What the buffers hold, which decides how much packing saves.
enum class Data : uint8_t {
  normal,
  rows,  // As an embedding's gradient: one row of 256 values in 50 is normal, and the rest are
         // zeros.
  bits,
};

/// As in nccl-tests, the count is that of the larger buffer. A smaller one is this rank's block of
/// a buffer as large.
struct Workload {
  allfold::Reduction reduction;
  size_t count;
  Collective collective = Collective::allreduce;
  int rank = 0;
  int ranks = 1;
  bool variable = false;  // Whether to use the form with a count for each rank.
  int root = 0;

  /// With `variable`: blocks have one element, but for rank 1's, which has the rest. In an
  /// alltoall, that is the block between ranks 0 and 1.
  bool oneLongBlock = false;
  Data data = Data::normal;

  size_t bytes() const { return count * reduction.elementSize(); }
  size_t blockCount() const { return count / static_cast<size_t>(ranks); }
  size_t blockBytes() const { return blockCount() * reduction.elementSize(); }

  template <typename Void>
  Void* ownBlock(Void* buffer) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    return static_cast<Byte*>(buffer) + block(rank).offset * reduction.elementSize();
  }

  bool hasBlocks() const {
    return collective != Collective::allreduce && collective != Collective::reduce &&
           collective != Collective::broadcast && collective != Collective::barrier;
  }

  /// With `variable`, even ranks' blocks are half as long again, and odd ranks' half as long. In an
  /// alltoall that goes by the sum of the two ranks.
  std::vector<size_t> counts() const;

  /// The elements of one rank's block, in either buffer.
  allfold::Slice block(int owner) const;

  bool reduces() const {
    return collective == Collective::allreduce || collective == Collective::reduceScatter ||
           collective == Collective::reduce;
  }

  std::string_view collectiveName() const {
    return kCollectiveNames.at(static_cast<size_t>(collective));
  }
  std::string_view opName() const { return reduces() ? reduction.name() : "none"; }
  std::string_view typeName() const {
    return reduction.type() ? name(*reduction.type()) : "custom";
  }

  /// The type of the numbers that an element is made of. A user's struct is filled with floats if
  /// its size allows.
  allfold::DataType partType() const;

  /// Whether it is a sum, product, max or min of real numbers.
  bool isClassic() const;

  /// Pseudo-random values, which any rank can compute for any other.
  void fill(void* buffer, int owner) const;

  /// Compares with a fold of `sources` ranks' values, which is scalar code here if isClassic(), or
  /// else allfold::fold.
  size_t countWrong(const void* result, int sources, Promise promise) const;
};

/// Calls `visit` with a value of the C++ type behind `type`, which is a real one.
template <typename Visit>
auto withType(allfold::DataType type, Visit visit) {
  using enum allfold::DataType;
  switch (type) {
    case int8:
      return visit(int8_t{});
    case uint8:
      return visit(uint8_t{});
    case int16:
      return visit(int16_t{});
    case uint16:
      return visit(uint16_t{});
    case int32:
      return visit(int32_t{});
    case uint32:
      return visit(uint32_t{});
    case int64:
      return visit(int64_t{});
    case uint64:
      return visit(uint64_t{});
    case float16:
      return visit(allfold::float16{});
    case bfloat16:
      return visit(allfold::bfloat16{});
    case float32:
      return visit(float{});
    case float8_e4m3fn:
      return visit(allfold::float8_e4m3fn{});
    case float8_e5m2:
      return visit(allfold::float8_e5m2{});
    default:
      break;
  }
  return visit(double{});
}

}  // namespace bench
