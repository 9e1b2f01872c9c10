// The stand-in for gloo::allreduce(options).
#include <allfold/gloo.h>

#include <algorithm>

#include "base/memory.h"
#include "comm/adapter.h"

namespace allfold {
namespace {

using Fields = ::gloo::detail::AllreduceOptionsImpl;

/// Gloo shows the options' contents to subclasses only. This one is never constructed.
struct OptionsReader : ::gloo::AllreduceOptions {
  static const Fields& read(const ::gloo::AllreduceOptions& options) {
    return options.*(&OptionsReader::impl_);
  }
};

const char* objectionTo(const Fields& fields, const Communicator& communicator) {
  if (fields.context->rank != communicator.rank() || fields.context->size != communicator.size()) {
    return "the options' context and the communicator have different ranks";
  }
  if (fields.out.empty()) {
    return "the options have no output";
  }
  if (!fields.reduce) {
    return "the options have no reduce function";
  }
  const size_t bytes = fields.elements * fields.elementSize;
  const auto fits = [&](const auto& buffer) {
    return buffer->size == bytes && (buffer->ptr != nullptr || bytes == 0);
  };
  if (!std::ranges::all_of(fields.in, fits) || !std::ranges::all_of(fields.out, fits)) {
    return "the options' buffers are null or differ in size";
  }
  return nullptr;
}

}  // namespace

void allreduce(Communicator& communicator, const ::gloo::AllreduceOptions& options) {
  const Fields& fields = OptionsReader::read(options);
  if (const char* objection = objectionTo(fields, communicator)) {
    detail::Adapter::object(communicator, detail::Collective::allreduce, objection);
  }
  // As in Gloo: without inputs the outputs are the inputs, and a rank first folds its own.
  const auto& inputs = fields.in.empty() ? fields.out : fields.in;
  void* out = fields.out.front()->ptr;
  const void* own = inputs.front()->ptr;
  for (size_t i = 1; i < inputs.size(); ++i) {
    fields.reduce(out, own, inputs[i]->ptr, fields.elements);
    own = out;
  }
  communicator.allreduce(own, out, fields.elements, Reduction(fields.elementSize, &fields.reduce));
  for (const auto& output : fields.out) {
    detail::copyUnlessSame(output->ptr, out, output->size);
  }
}

}  // namespace allfold
