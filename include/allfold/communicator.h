// Collectives over a group of ranks. Make a Communicator with fromGloo() or fromMpi().
#pragma once

#include <allfold/config.h>
#include <allfold/detail/arguments.h>
#include <allfold/detail/operands.h>
#include <allfold/error.h>
#include <allfold/options.h>
#include <allfold/types.h>
#include <allfold/view.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

namespace allfold {

namespace detail {
class Job;
struct Adapter;

struct PeerArguments {
  bool isSend;
  Input buffer;
  size_t count;
  DataType type;
  int peer;
  int tag;
};
}  // namespace detail

/// A call in progress. Its buffers belong to allfold until it has finished.
class [[nodiscard]] ALLFOLD_API Request {
 public:
  /// A request that has finished.
  Request() noexcept = default;
  Request(Request&& other) noexcept = default;
  /// Destroying or overwriting a request waits for it, and drops its error.
  Request& operator=(Request&& other) noexcept;
  ~Request();

  /// Whether the call has finished, without blocking. Throws the call's error.
  bool test();

  /// Blocks until the call has finished. Throws the call's error.
  void wait();

 private:
  friend class Collectives;
  friend class Communicator;
  Request(std::shared_ptr<detail::Job> job, std::shared_ptr<void> place) noexcept
      : job_(std::move(job)), place_(std::move(place)) {}

  std::shared_ptr<detail::Job> job_;
  /// Counts this request against kMaxRequests until the caller has seen it finish.
  std::shared_ptr<void> place_;
};

/// Zeroed, page-aligned memory from Communicator::allocate. It may outlive its communicator.
class SharedBuffer {
 public:
  SharedBuffer() noexcept = default;

  template <typename T = void>
  T* data() const noexcept {
    return static_cast<T*>(memory_.get());
  }

  /// In bytes.
  size_t size() const noexcept { return memory_ ? size_ : 0; }

 private:
  friend class Communicator;
  SharedBuffer(std::shared_ptr<void> memory, size_t size) noexcept
      : memory_(std::move(memory)), size_(size) {}

  std::shared_ptr<void> memory_;
  size_t size_ = 0;
};

/// Every rank makes the same collective calls in the same order, from one thread at a time.
/// Different communicators are independent.
///
/// Each call first checks that the ranks agree and that all their arguments are valid. If not,
/// every rank throws, nothing is written, and the communicator stays usable. If a registered
/// reducer throws, the communicator also stays usable, but the output is undefined. After any other
/// error the output is undefined and further calls are refused. MPI cannot cancel every message: if
/// the error says so, keep the buffers allocated until MPI_Finalize.
///
/// Counts are in elements. Each collective has a typed form, a form for untyped pointers, one for
/// strided views, and an `Async` form of each. Ranks may use different forms. The collectives whose
/// names end in `v` take a count for each rank and host memory only, and their blocks follow one
/// another without gaps. A typed pointer or view that contradicts its Reduction or DataType is
/// refused. Asynchronous calls run in the order they were made, and report their errors through the
/// Request; a blocking call first waits for them.
///
/// A Communicator has these calls for host memory, and cuda::on() returns them for GPU memory. The
/// object that cuda::on() returns owns nothing, and must not outlive its communicator.
class ALLFOLD_API Collectives {
  // Parameter types that accept a pointer, or a View, of any element type.
  using Input = detail::Input;
  using Output = detail::Output;
  using InputView = detail::InputView;
  using OutputView = detail::OutputView;

 public:
  /// An asynchronous call throws if this many requests are open. A request is open until wait() or
  /// test() has seen it finish, or it is destroyed. The other ranks' requests for the refused call
  /// end with the same error.
  static constexpr size_t kMaxRequests = 65536;

  /// This rank's number, from 0 to size() - 1, as in the Gloo context or MPI communicator.
  int rank() const;
  int size() const;

  /// Every rank's `out` becomes the reduction of all ranks' `in`. `in` may equal `out`.
  template <Element T>
  void allreduce(detail::Pointer<const T> in, T* out, size_t count, Op op) {
    allreduce(in, out, count, Reduction(dataTypeOf<T>, op));
  }
  void allreduce(Input in, Output out, size_t count, const Reduction& reduction) {
    run(onPointers(Kind::allreduce, in, out, count, reduction));
  }
  void allreduce(const InputView& in, const OutputView& out, const Reduction& reduction) {
    run(onViews(Kind::allreduce, in, out, reduction));
  }

  /// Runs several allreduces as one call. The results are bitwise identical to those of separate
  /// calls. Small buffers travel together. No output may overlap another buffer.
  void allreduce(std::span<const Buffer> buffers, const Reduction& reduction) {
    run({Kind::fusedAllreduce, nullptr, nullptr, 0, reduction, 0, buffers});
  }

  /// `in` has size() blocks of `count` elements. Rank r's `out` becomes the reduction of all ranks'
  /// block r, bitwise identical to what allreduce gives. `out` may be the rank's own block of `in`,
  /// or the first block of `in`.
  template <Element T>
  void reduceScatter(detail::Pointer<const T> in, T* out, size_t count, Op op) {
    reduceScatter(in, out, count, Reduction(dataTypeOf<T>, op));
  }
  void reduceScatter(Input in, Output out, size_t count, const Reduction& reduction) {
    run(onPointers(Kind::reduceScatter, in, out, count, reduction));
  }
  void reduceScatter(const InputView& in, const OutputView& out, const Reduction& reduction) {
    run(onViews(Kind::reduceScatter, in, out, reduction));
  }

  /// `out` has size() blocks of `count` elements, and block r becomes rank r's `in`.
  /// `in` may be the rank's own block of `out`.
  template <Element T>
  void allgather(detail::Pointer<const T> in, T* out, size_t count) {
    allgather(in, out, count, dataTypeOf<T>);
  }
  void allgather(Input in, Output out, size_t count, DataType type) {
    run(onPointers(Kind::allgather, in, out, count, type));
  }
  void allgather(const InputView& in, const OutputView& out, DataType type) {
    run(onViews(Kind::allgather, in, out, type));
  }

  /// As allreduce, but only the root's `out` is written. The other ranks' `out` is ignored, and may
  /// be null or any view.
  template <Element T>
  void reduce(const T* in, detail::Pointer<T> out, size_t count, Op op, int root) {
    reduce(in, out, count, Reduction(dataTypeOf<T>, op), root);
  }
  void reduce(Input in, Output out, size_t count, const Reduction& reduction, int root) {
    run(onPointers(Kind::reduce, in, out, count, reduction, root));
  }
  void reduce(const InputView& in, const OutputView& out, const Reduction& reduction, int root) {
    run(onViews(Kind::reduce, in, out, reduction, root));
  }

  /// Every rank's `data` becomes the root's.
  template <Element T>
  void broadcast(T* data, size_t count, int root) {
    broadcast(data, count, dataTypeOf<T>, root);
  }
  void broadcast(Output data, size_t count, DataType type, int root) {
    run(onPointers(Kind::broadcast, data, data, count, type, root));
  }
  void broadcast(const OutputView& data, DataType type, int root) {
    run(onViews(Kind::broadcast, data, data, type, root));
  }

  /// As allgather, but only the root's `out` is written. The other ranks' `out` is ignored, and may
  /// be null or any view.
  template <Element T>
  void gather(const T* in, detail::Pointer<T> out, size_t count, int root) {
    gather(in, out, count, dataTypeOf<T>, root);
  }
  void gather(Input in, Output out, size_t count, DataType type, int root) {
    run(onPointers(Kind::gather, in, out, count, type, root));
  }
  void gather(const InputView& in, const OutputView& out, DataType type, int root) {
    run(onViews(Kind::gather, in, out, type, root));
  }

  /// The root's `in` has size() blocks of `count` elements, and rank r's `out` becomes block r. The
  /// other ranks' `in` is ignored, and may be null or any view. The root's `out` may be its own
  /// block of `in`.
  template <Element T>
  void scatter(detail::Pointer<const T> in, T* out, size_t count, int root) {
    scatter(in, out, count, dataTypeOf<T>, root);
  }
  void scatter(Input in, Output out, size_t count, DataType type, int root) {
    run(onPointers(Kind::scatter, in, out, count, type, root));
  }
  void scatter(const InputView& in, const OutputView& out, DataType type, int root) {
    run(onViews(Kind::scatter, in, out, type, root));
  }

  /// Both buffers have size() blocks of `count` elements. Block r of `in` goes to rank r, and block
  /// r of `out` comes from it. `in` may equal `out`.
  template <Element T>
  void alltoall(detail::Pointer<const T> in, T* out, size_t count) {
    alltoall(in, out, count, dataTypeOf<T>);
  }
  void alltoall(Input in, Output out, size_t count, DataType type) {
    run(onPointers(Kind::alltoall, in, out, count, type));
  }
  void alltoall(const InputView& in, const OutputView& out, DataType type) {
    run(onViews(Kind::alltoall, in, out, type));
  }

  /// In reduceScatterv, allgatherv, gatherv and scatterv, block r has counts[r] elements. All ranks
  /// give the same counts.
  template <Element T>
  void reduceScatterv(detail::Pointer<const T> in, T* out, std::span<const size_t> counts, Op op) {
    reduceScatterv(in, out, counts, Reduction(dataTypeOf<T>, op));
  }
  void reduceScatterv(Input in, Output out, std::span<const size_t> counts,
                      const Reduction& reduction) {
    run(withCounts(onPointers(Kind::reduceScatter, in, out, 0, reduction), {counts}));
  }

  template <Element T>
  void allgatherv(detail::Pointer<const T> in, T* out, std::span<const size_t> counts) {
    allgatherv(in, out, counts, dataTypeOf<T>);
  }
  void allgatherv(Input in, Output out, std::span<const size_t> counts, DataType type) {
    run(withCounts(onPointers(Kind::allgather, in, out, 0, type), {{}, counts}));
  }

  template <Element T>
  void gatherv(const T* in, detail::Pointer<T> out, std::span<const size_t> counts, int root) {
    gatherv(in, out, counts, dataTypeOf<T>, root);
  }
  void gatherv(Input in, Output out, std::span<const size_t> counts, DataType type, int root) {
    run(withCounts(onPointers(Kind::gather, in, out, 0, type, root), {{}, counts}));
  }

  template <Element T>
  void scatterv(detail::Pointer<const T> in, T* out, std::span<const size_t> counts, int root) {
    scatterv(in, out, counts, dataTypeOf<T>, root);
  }
  void scatterv(Input in, Output out, std::span<const size_t> counts, DataType type, int root) {
    run(withCounts(onPointers(Kind::scatter, in, out, 0, type, root), {counts}));
  }

  /// This rank sends sendCounts[r] elements to rank r, whose receiveCounts must expect as many.
  /// `in` may equal `out` if the two lists are equal.
  template <Element T>
  void alltoallv(detail::Pointer<const T> in, T* out, std::span<const size_t> sendCounts,
                 std::span<const size_t> receiveCounts) {
    alltoallv(in, out, sendCounts, receiveCounts, dataTypeOf<T>);
  }
  void alltoallv(Input in, Output out, std::span<const size_t> sendCounts,
                 std::span<const size_t> receiveCounts, DataType type) {
    run(withCounts(onPointers(Kind::alltoallv, in, out, 0, type), {sendCounts, receiveCounts}));
  }

  /// Returns once every rank has called it.
  void barrier() { run({Kind::barrier}); }

  template <Element T>
  Request allreduceAsync(detail::Pointer<const T> in, T* out, size_t count, Op op) {
    return allreduceAsync(in, out, count, Reduction(dataTypeOf<T>, op));
  }
  Request allreduceAsync(Input in, Output out, size_t count, const Reduction& reduction) {
    return start(onPointers(Kind::allreduce, in, out, count, reduction));
  }
  Request allreduceAsync(const InputView& in, const OutputView& out, const Reduction& reduction) {
    return start(onViews(Kind::allreduce, in, out, reduction));
  }
  /// The list of buffers is copied, so it need not outlive this call.
  Request allreduceAsync(std::span<const Buffer> buffers, const Reduction& reduction) {
    return start({Kind::fusedAllreduce, nullptr, nullptr, 0, reduction, 0, buffers});
  }

  template <Element T>
  Request reduceScatterAsync(detail::Pointer<const T> in, T* out, size_t count, Op op) {
    return reduceScatterAsync(in, out, count, Reduction(dataTypeOf<T>, op));
  }
  Request reduceScatterAsync(Input in, Output out, size_t count, const Reduction& reduction) {
    return start(onPointers(Kind::reduceScatter, in, out, count, reduction));
  }
  Request reduceScatterAsync(const InputView& in, const OutputView& out,
                             const Reduction& reduction) {
    return start(onViews(Kind::reduceScatter, in, out, reduction));
  }

  template <Element T>
  Request allgatherAsync(detail::Pointer<const T> in, T* out, size_t count) {
    return allgatherAsync(in, out, count, dataTypeOf<T>);
  }
  Request allgatherAsync(Input in, Output out, size_t count, DataType type) {
    return start(onPointers(Kind::allgather, in, out, count, type));
  }
  Request allgatherAsync(const InputView& in, const OutputView& out, DataType type) {
    return start(onViews(Kind::allgather, in, out, type));
  }

  template <Element T>
  Request reduceAsync(const T* in, detail::Pointer<T> out, size_t count, Op op, int root) {
    return reduceAsync(in, out, count, Reduction(dataTypeOf<T>, op), root);
  }
  Request reduceAsync(Input in, Output out, size_t count, const Reduction& reduction, int root) {
    return start(onPointers(Kind::reduce, in, out, count, reduction, root));
  }
  Request reduceAsync(const InputView& in, const OutputView& out, const Reduction& reduction,
                      int root) {
    return start(onViews(Kind::reduce, in, out, reduction, root));
  }

  template <Element T>
  Request broadcastAsync(T* data, size_t count, int root) {
    return broadcastAsync(data, count, dataTypeOf<T>, root);
  }
  Request broadcastAsync(Output data, size_t count, DataType type, int root) {
    return start(onPointers(Kind::broadcast, data, data, count, type, root));
  }
  Request broadcastAsync(const OutputView& data, DataType type, int root) {
    return start(onViews(Kind::broadcast, data, data, type, root));
  }

  template <Element T>
  Request gatherAsync(const T* in, detail::Pointer<T> out, size_t count, int root) {
    return gatherAsync(in, out, count, dataTypeOf<T>, root);
  }
  Request gatherAsync(Input in, Output out, size_t count, DataType type, int root) {
    return start(onPointers(Kind::gather, in, out, count, type, root));
  }
  Request gatherAsync(const InputView& in, const OutputView& out, DataType type, int root) {
    return start(onViews(Kind::gather, in, out, type, root));
  }

  template <Element T>
  Request scatterAsync(detail::Pointer<const T> in, T* out, size_t count, int root) {
    return scatterAsync(in, out, count, dataTypeOf<T>, root);
  }
  Request scatterAsync(Input in, Output out, size_t count, DataType type, int root) {
    return start(onPointers(Kind::scatter, in, out, count, type, root));
  }
  Request scatterAsync(const InputView& in, const OutputView& out, DataType type, int root) {
    return start(onViews(Kind::scatter, in, out, type, root));
  }

  template <Element T>
  Request alltoallAsync(detail::Pointer<const T> in, T* out, size_t count) {
    return alltoallAsync(in, out, count, dataTypeOf<T>);
  }
  Request alltoallAsync(Input in, Output out, size_t count, DataType type) {
    return start(onPointers(Kind::alltoall, in, out, count, type));
  }
  Request alltoallAsync(const InputView& in, const OutputView& out, DataType type) {
    return start(onViews(Kind::alltoall, in, out, type));
  }

  template <Element T>
  Request reduceScattervAsync(detail::Pointer<const T> in, T* out, std::span<const size_t> counts,
                              Op op) {
    return reduceScattervAsync(in, out, counts, Reduction(dataTypeOf<T>, op));
  }
  Request reduceScattervAsync(Input in, Output out, std::span<const size_t> counts,
                              const Reduction& reduction) {
    return start(withCounts(onPointers(Kind::reduceScatter, in, out, 0, reduction), {counts}));
  }

  template <Element T>
  Request allgathervAsync(detail::Pointer<const T> in, T* out, std::span<const size_t> counts) {
    return allgathervAsync(in, out, counts, dataTypeOf<T>);
  }
  Request allgathervAsync(Input in, Output out, std::span<const size_t> counts, DataType type) {
    return start(withCounts(onPointers(Kind::allgather, in, out, 0, type), {{}, counts}));
  }

  template <Element T>
  Request gathervAsync(const T* in, detail::Pointer<T> out, std::span<const size_t> counts,
                       int root) {
    return gathervAsync(in, out, counts, dataTypeOf<T>, root);
  }
  Request gathervAsync(Input in, Output out, std::span<const size_t> counts, DataType type,
                       int root) {
    return start(withCounts(onPointers(Kind::gather, in, out, 0, type, root), {{}, counts}));
  }

  template <Element T>
  Request scattervAsync(detail::Pointer<const T> in, T* out, std::span<const size_t> counts,
                        int root) {
    return scattervAsync(in, out, counts, dataTypeOf<T>, root);
  }
  Request scattervAsync(Input in, Output out, std::span<const size_t> counts, DataType type,
                        int root) {
    return start(withCounts(onPointers(Kind::scatter, in, out, 0, type, root), {counts}));
  }

  template <Element T>
  Request alltoallvAsync(detail::Pointer<const T> in, T* out, std::span<const size_t> sendCounts,
                         std::span<const size_t> receiveCounts) {
    return alltoallvAsync(in, out, sendCounts, receiveCounts, dataTypeOf<T>);
  }
  Request alltoallvAsync(Input in, Output out, std::span<const size_t> sendCounts,
                         std::span<const size_t> receiveCounts, DataType type) {
    return start(
        withCounts(onPointers(Kind::alltoallv, in, out, 0, type), {sendCounts, receiveCounts}));
  }

  Request barrierAsync() { return start({Kind::barrier}); }

 private:
  using Kind = detail::Collective;
  friend class Communicator;
  friend struct detail::Adapter;
  struct [[gnu::visibility("hidden")]] State;

  explicit Collectives(State* state) noexcept : state_(state) {}

  // A call that only moves elements passes a DataType instead of a Reduction. The operation that it
  // gets here is never applied.
  static Reduction reductionOf(const Reduction& reduction) { return reduction; }
  static Reduction reductionOf(DataType type) { return {type, Op::sum}; }

  // No header may use designated initializers: nvcc 12.0 silently drops some.
  template <typename In, typename Out, typename Elements>
  static detail::Arguments onPointers(Kind collective, const In& in, const Out& out, size_t count,
                                      const Elements& elements, int root = 0) {
    // Not `arguments{}`: GCC would clear the struct with a string instruction, which takes a tenth
    // of the time of a small call.
    detail::Arguments arguments;
    arguments.collective = collective;
    arguments.in = in.data;
    arguments.out = out.data;
    arguments.count = count;
    arguments.reduction = reductionOf(elements);
    arguments.root = root;
    arguments.localError = detail::typeConflict(in.pointee, out.pointee, elements);
    return arguments;
  }

  template <typename In, typename Elements>
  static detail::Arguments onViews(Kind collective, const In& in, const OutputView& out,
                                   const Elements& elements, int root = 0) {
    detail::Arguments arguments = onPointers(collective, in, out, 0, elements, root);
    arguments.inShape = &in.shape;
    arguments.outShape = &out.shape;
    return arguments;
  }

  static detail::Arguments withCounts(detail::Arguments arguments, const detail::Counts& counts) {
    arguments.counts = &counts;
    return arguments;
  }

  State& state() const;
  void drain();
  void run(const detail::Arguments& arguments);
  Request start(const detail::Arguments& arguments);

  State* state_;
  detail::Stream stream_;
};

/// A group of up to kMaxRanks ranks. A forked child may destroy one, but not use it.
class ALLFOLD_API Communicator : public Collectives {
 public:
  static constexpr int kMaxRanks = 65536;

  /// Calls on a communicator that has been moved from throw.
  Communicator(Communicator&& other) noexcept;
  Communicator& operator=(Communicator&& other) noexcept;
  /// Waits for this rank's asynchronous calls, which end at once if the communicator has failed.
  /// Not collective.
  ~Communicator();

  /// The mode in effect, from the options or ALLFOLD_MODE.
  Mode mode() const;

  /// The compression in effect, from the options or ALLFOLD_COMPRESS.
  Compression compression() const;

  /// Returns one human-readable line with the hosts, transports, instruction set, mode, algorithm
  /// and compression.
  std::string describe() const;

  /// describeLink() returns the latency and bandwidth between the hosts as text, which is empty
  /// until a call has needed them. describeLastCall() says how the last call ran, such as "direct
  /// in segments of up to 96 KiB". Both first wait for asynchronous calls. Not collective.
  std::string describeLink();
  std::string describeLastCall();

  /// A buffer of this rank's that the other ranks of its host can read and write where it lies, so
  /// that calls on it skip the staging copies, on this communicator and on those split from it. A
  /// forked child cannot touch it. Collective, with the same size on every rank. A rank that shares
  /// memory with no other gets ordinary memory.
  SharedBuffer allocate(size_t bytes);

  /// Returns a communicator of the ranks that give the same color, ordered by key and then by rank.
  /// Collective. The new communicator has this one's settings, but is independent of it and may
  /// outlive it.
  Communicator split(int color, int key);

  /// Sends `count` elements of host memory to another rank. Messages with the same peer and tag are
  /// matched to receives in order. Sends and receives are independent of the collectives, and any
  /// thread may make them at any time. A send returns once `data` may be reused, which can mean
  /// waiting for the matching receive. The tag must not be negative.
  template <Element T>
  void send(const T* data, size_t count, int peer, int tag = 0) {
    send(data, count, dataTypeOf<T>, peer, tag);
  }
  void send(detail::Input data, size_t count, DataType type, int peer, int tag = 0) {
    runWithPeer({true, data, count, type, peer, tag});
  }

  /// Receives a message and returns its number of elements. A message of more than `count`
  /// elements, or of another type, is dropped with ErrorCode::mismatch, and the communicator stays
  /// usable. uint8 matches every type.
  template <Element T>
  size_t receive(T* data, size_t count, int peer, int tag = 0) {
    return receive(data, count, dataTypeOf<T>, peer, tag);
  }
  size_t receive(detail::Output data, size_t count, DataType type, int peer, int tag = 0) {
    return runWithPeer({false, inputOf(data), count, type, peer, tag});
  }

  template <Element T>
  Request sendAsync(const T* data, size_t count, int peer, int tag = 0) {
    return sendAsync(data, count, dataTypeOf<T>, peer, tag);
  }
  Request sendAsync(detail::Input data, size_t count, DataType type, int peer, int tag = 0) {
    return startWithPeer({true, data, count, type, peer, tag});
  }

  template <Element T>
  Request receiveAsync(T* data, size_t count, int peer, int tag = 0) {
    return receiveAsync(data, count, dataTypeOf<T>, peer, tag);
  }
  Request receiveAsync(detail::Output data, size_t count, DataType type, int peer, int tag = 0) {
    return startWithPeer({false, inputOf(data), count, type, peer, tag});
  }

  /// Makes this rank's waiting and later calls throw ErrorCode::aborted. The other ranks get
  /// ErrorCode::remote. Any thread may call it while another is in a call. Not collective.
  void abort() noexcept;

 private:
  friend struct detail::Adapter;

  explicit Communicator(State* state) : Collectives(state) {}

  static detail::Input inputOf(const detail::Output& output) {
    detail::Input input(static_cast<const void*>(output.data));
    input.pointee = output.pointee;
    return input;
  }

  size_t runWithPeer(const detail::PeerArguments& arguments);
  Request startWithPeer(const detail::PeerArguments& arguments);
};

}  // namespace allfold
