// The arguments of a collective, in the one form that the library takes them in.
#pragma once

#include <allfold/types.h>
#include <allfold/view.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>

namespace allfold {

/// One buffer of a fused allreduce. `in` may equal `out`.
struct Buffer {
  const void* in;
  void* out;
  size_t count;
};

namespace detail {

class StreamMark;

enum class Collective : uint8_t {
  allreduce,
  fusedAllreduce,
  reduceScatter,
  allgather,
  reduce,
  broadcast,
  barrier,
  allocate,
  gather,
  scatter,
  alltoall,
  alltoallv,
  split,
  shardSum,
};

/// Which ranks a rank waits for in a small call on one host, and when. All ranks of a call must use
/// the same value.
enum class Waiting : uint8_t {
  forAll,
  /// A rank waits only for the ranks whose data it gets, so one that gets nothing runs ahead, as in
  /// MPI.
  forGivers,
  later,  ///< A rank waits for all, but may start further calls first.
};

/// The counts of the input's blocks and of the output's blocks, for the calls that take a count for
/// each rank.
struct Counts {
  std::span<const size_t> in{};
  std::span<const size_t> out{};

  /// The offset of each block, like MPI's displacements. Empty if the blocks follow one another.
  /// Only a blocking call that does not reduce may have offsets. They are not checked: the caller
  /// guarantees that the blocks exist, and that no output block overlaps another block, except that
  /// this rank's own block may be in place.
  std::span<const size_t> inStarts{};
  std::span<const size_t> outStarts{};
};

/// The arguments of any collective, as the caller gave them.
struct Arguments {
  Collective collective{};
  const void* in = nullptr;
  void* out = nullptr;
  size_t count = 0;
  Reduction reduction{DataType::uint8, Op::sum};
  int root = 0;
  std::span<const Buffer> buffers{};
  const char* localError = nullptr;  // If set, this rank refuses the call with this message.
  /// The shapes of strided views. Both are set or neither is. If they are set, `count` is not used.
  const Shape* inShape = nullptr;
  const Shape* outShape = nullptr;
  const Counts* counts = nullptr;  // If set, `count` is not used.
  bool validateOnly = false;       // Check the arguments on all ranks, but move no data.
  Waiting waiting = Waiting::forAll;
  /// Set if the buffers are on a GPU: the point in the caller's stream after which the call starts.
  const StreamMark* after = nullptr;
};

/// A GPU stream, in a form that needs no CUDA header. `mark` records the current end of the stream.
struct Stream {
  std::shared_ptr<StreamMark> (*mark)(void* handle) = nullptr;
  void* handle = nullptr;
};

/// The type of a parameter that T is not deduced from, so that it can be given `nullptr`.
template <typename T>
using Pointer = std::type_identity_t<T*>;

}  // namespace detail

}  // namespace allfold
