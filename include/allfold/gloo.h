// allfold for programs that use Gloo. Link allfold::gloo.
#pragma once

#include <allfold/communicator.h>
#include <allfold/reduce.h>

#include <gloo/algorithm.h>
#include <gloo/allreduce.h>
#include <gloo/context.h>
#include <gloo/types.h>

#include <memory>

namespace allfold {

template <>
struct DataTypeOf<::gloo::float16> : DataTypeOf<float16> {};

/// A communicator over the ranks of a connected context. Collective.
///
/// It makes connections of its own on the context's device. After this call it neither uses the
/// context nor disturbs it. During the call, no other thread may use the context.
ALLFOLD_API Communicator fromGloo(const std::shared_ptr<::gloo::Context>& context,
                                  const Options& options = {});

/// Takes the place of gloo::allreduce(options), with allfold's algorithms and the reduce function
/// in `options`. Their algorithm, tag, segment size and timeout give way to the communicator's.
ALLFOLD_API void allreduce(Communicator& communicator, const ::gloo::AllreduceOptions& options);

/// A reducer for Gloo's class-style algorithms, such as gloo::AllreduceRing<T>. It lives as long as
/// the program.
template <Element T, Op kOp>
const ::gloo::ReductionFunction<T>* glooFunction() {
  // CUSTOM, because Gloo may swap a function marked SUM for one of its own.
  static const ::gloo::ReductionFunction<T> function(
      ::gloo::CUSTOM, [](T* inOut, const T* in, size_t count) {
        combine(inOut, inOut, in, count, dataTypeOf<T>, kOp);
      });
  return &function;
}

}  // namespace allfold
