// allfold for programs that use Gloo. Link allfold::gloo.
#pragma once

#include <allfold/communicator.h>
#include <allfold/custom.h>
#include <allfold/reduce.h>

#include <gloo/algorithm.h>
#include <gloo/allreduce.h>
#include <gloo/common/error.h>
#include <gloo/common/logging.h>
#include <gloo/context.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/types.h>

#include <chrono>
#include <map>
#include <memory>
#include <mutex>

namespace allfold {

template <>
struct DataTypeOf<::gloo::float16> : DataTypeOf<float16> {};

namespace detail {

/// The reduce function that glooReduceFunction() returns for a reducer of whole buffers.
/// allfold::allreduce() recognises this type and uses `reduction` directly. If Gloo calls the
/// function, it throws.
struct ALLFOLD_API WholeBufferFunction {
  void operator()(void* /*out*/, const void* /*a*/, const void* /*b*/, size_t /*count*/) const {
    requirePairwise(reduction, true);  // Always throws for a reducer of whole buffers.
  }

  Reduction reduction;
};

template <Element T, Op kOp>
void accumulateOnHost(T* inOut, const T* in, size_t count) {
  combine(inOut, inOut, in, count, dataTypeOf<T>, kOp);
}

template <typename T>
const Custom& requireBare(const Reduction& reduction) {
  const Custom* custom = requirePairwise(reduction, true);
  const std::string name = "the reducer '" + std::string(reduction.name()) + "'";
  if (custom == nullptr || *custom->element != typeid(T)) {
    throw Error(ErrorCode::invalidArgument, name + " was not registered for this type");
  }
  if (custom->bare == nullptr) {
    throw Error(ErrorCode::invalidArgument,
                name +
                    " has state, or is a function pointer. Gloo's class-style algorithms need a "
                    "stateless function object");
  }
  return *custom;
}

/// Returns the Gloo function object for `custom`. It is created on first use, and lives as long as
/// the program.
template <typename Function, typename... Pointers>
const Function* keep(const Custom& custom, Pointers... pointers) {
  static std::mutex mutex;
  static std::map<const Custom*, Function> functions;
  const std::scoped_lock lock(mutex);
  return &functions.try_emplace(&custom, ::gloo::CUSTOM, pointers...).first->second;
}

}  // namespace detail

/// Creates a Gloo context and connects its ranks through `store`. It works with both old and new
/// releases of Gloo. Collective; Gloo's own exceptions pass through.
inline std::shared_ptr<::gloo::Context> connectGloo(
    int rank, int size, const std::shared_ptr<::gloo::rendezvous::Store>& store,
    std::shared_ptr<::gloo::transport::Device> device,
    std::chrono::milliseconds timeout = std::chrono::seconds(30)) {
  auto context = std::make_shared<::gloo::rendezvous::Context>(rank, size);
  context->setTimeout(timeout);
#ifdef GLOO_SHARED_STORE
  context->connectFullMesh(store, device);
#else
  context->connectFullMesh(*store, device);
#endif
  return context;
}

/// A communicator over the ranks of a connected context. Collective.
///
/// The communicator makes connections of its own on the context's device, and does not touch the
/// context after this call. During the call, no other thread may use the context, and a late rank
/// is awaited for the context's own timeout. If a rank is lost or fails during the call, discard
/// the context too: a failing rank may close it to notify the others.
ALLFOLD_API Communicator fromGloo(const std::shared_ptr<::gloo::Context>& context,
                                  const Options& options = {});

/// A communicator of all the ranks that torchrun, mpirun or srun has started. It needs neither MPI
/// nor a shared folder. Collective. The ranks meet at MASTER_ADDR and MASTER_PORT; docs/using.md
/// has the other variables. The default timeout is 30 minutes, and also applies to that rendezvous.
ALLFOLD_API Communicator fromEnvironment(const Options& options = {});

/// Replaces gloo::allreduce(options). It runs allfold's algorithms with the reduce function in
/// `options`. The algorithm, tag and segment size in `options` are ignored. The timeout in
/// `options` is used only if it differs from that of the Gloo context; otherwise the communicator's
/// timeout applies.
ALLFOLD_API void allreduce(Communicator& communicator, const ::gloo::AllreduceOptions& options);

/// Returns what `call` returns, and turns its allfold::Error into what Gloo would throw:
/// gloo::EnforceNotMet for invalidArgument and mismatch, and gloo::IoException for the rest.
template <typename Call>
decltype(auto) withGlooExceptions(Call&& call) {
  try {
    return std::forward<Call>(call)();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::invalidArgument || error.code() == ErrorCode::mismatch) {
      throw ::gloo::EnforceNotMet(__FILE__, __LINE__, "a valid call", error.what());
    }
    // Programs recognise Gloo's timeouts by the words "Timed out".
    throw ::gloo::IoException((error.code() == ErrorCode::timeout ? "Timed out: " : "") +
                              std::string(error.what()));
  }
}

// Gloo's own algorithms reorder the operands and have no accumulator type. So the functions below
// refuse a reducer that does not commute, and one with load and finish steps, such as Op::avg.

/// Wraps a reduction for setReduceFunction() of gloo::allreduce and gloo::reduce. A reducer that
/// takes whole buffers works only in allfold::allreduce(), and throws if Gloo calls it.
inline ::gloo::AllreduceOptions::Func glooReduceFunction(const Reduction& reduction) {
  if (detail::takesWholeBuffers(reduction)) {
    return detail::WholeBufferFunction{reduction};
  }
  detail::requirePairwise(reduction, true);
  return [reduction](void* out, const void* a, const void* b, size_t count) {
    fold(out, std::array{a, b}, count, reduction);
  };
}

/// A reducer for Gloo's class-style algorithms, such as gloo::AllreduceRing<T>. It lives as long as
/// the program.
template <Element T, Op kOp>
const ::gloo::ReductionFunction<T>* glooFunction() {
  detail::requirePairwise({dataTypeOf<T>, kOp}, true);
  // CUSTOM, because Gloo may swap a function marked SUM for one of its own.
  static const ::gloo::ReductionFunction<T> function(::gloo::CUSTOM,
                                                     detail::accumulateOnHost<T, kOp>);
  return &function;
}

/// Wraps a registered reducer over T for Gloo's class-style algorithms. Gloo takes a plain function
/// pointer, so the reducer must have no state.
template <typename T>
const ::gloo::ReductionFunction<T>* glooFunction(const Reduction& reduction) {
  const detail::Custom& custom = detail::requireBare<T>(reduction);
  return detail::keep<::gloo::ReductionFunction<T>>(
      custom, reinterpret_cast<void (*)(T*, const T*, size_t)>(custom.bare));
}

}  // namespace allfold
