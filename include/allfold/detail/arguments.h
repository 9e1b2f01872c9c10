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

/// Whom a rank of a small call on one host waits for, and when. It is the same on all ranks.
enum class Waiting : uint8_t {
  forAll,
  forGivers,  ///< A rank that gets nothing runs ahead, as in MPI.
  later,      ///< For all, but a rank may start further calls first.
};

/// For the forms with a count for each rank: those of the input's blocks, and of the output's.
struct Counts {
  std::span<const size_t> in{};
  std::span<const size_t> out{};

  /// Where each block starts, if they do not follow one another. Only for a blocking call that does
  /// not fold. The adapter vouches that the blocks exist, and that those of the output overlap no
  /// other, but for this rank's own.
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
  const char* localError = nullptr;  // An adapter's reason to refuse the call.
  const Shape* inShape = nullptr;    // Both or neither. With them, `count` is not used.
  const Shape* outShape = nullptr;
  const Counts* counts = nullptr;  // With them, `count` is not used.
  bool validateOnly = false;       // Only checks that the ranks agree.
  Waiting waiting = Waiting::forAll;
  const StreamMark* after = nullptr;  // Set if the buffers are on a GPU.
};

/// A GPU's stream, as the core sees it.
struct Stream {
  std::shared_ptr<StreamMark> (*mark)(void* handle) = nullptr;
  void* handle = nullptr;
};

/// The type of a parameter that T is not deduced from, so that it can be given `nullptr`.
template <typename T>
using Pointer = std::type_identity_t<T*>;

}  // namespace detail

}  // namespace allfold
