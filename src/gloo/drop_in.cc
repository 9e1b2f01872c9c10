// The stand-in for gloo::allreduce(options).
#include <allfold/gloo.h>

#include <algorithm>

#include "base/scratch.h"
#include "base/text.h"
#include "comm/adapter.h"
#include "reduce/reducer.h"

namespace allfold {
namespace {

using Fields = ::gloo::detail::AllreduceOptionsImpl;

/// Gloo shows the options' contents to subclasses only. This one is never constructed.
struct OptionsReader : ::gloo::AllreduceOptions {
  static const Fields& read(const ::gloo::AllreduceOptions& options) {
    return options.*(&OptionsReader::impl_);
  }
};

const char* errorIn(const Fields& fields, const Communicator& communicator) {
  if (fields.context->rank != communicator.rank() || fields.context->size != communicator.size()) {
    return "the options' context and the communicator have different ranks";
  }
  if (fields.out.empty()) {
    return "the options have no output";
  }
  if (!fields.reduce) {
    return "the options have no reduce function";
  }
  if (fields.elementSize == 0 || fields.elementSize > Reduction::kMaxElementSize) {
    return "the options' elements must have 1 to 4096 bytes";
  }
  if (const auto* whole = fields.reduce.target<detail::WholeBufferFunction>();
      whole != nullptr && whole->reduction.elementSize() != fields.elementSize) {
    return "the options' elements and the reducer's differ in size";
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

/// Applies the options' timeout for one call. Options default to their context's timeout, so only a
/// different value counts as set by the caller.
class CallTimeout {
 public:
  CallTimeout(Communicator& communicator, const Fields& fields) : communicator_(communicator) {
    if (fields.timeout != fields.context->getTimeout()) {
      original_ = detail::Adapter::setTimeout(communicator, fields.timeout);
    }
  }
  CallTimeout(const CallTimeout&) = delete;
  CallTimeout& operator=(const CallTimeout&) = delete;
  ~CallTimeout() {
    if (original_) {
      detail::Adapter::setTimeout(communicator_, *original_);
    }
  }

 private:
  Communicator& communicator_;
  std::optional<std::chrono::milliseconds> original_;
};

}  // namespace

void allreduce(Communicator& communicator, const ::gloo::AllreduceOptions& options) try {
  const Fields& fields = OptionsReader::read(options);
  detail::Adapter::drain(communicator);  // An asynchronous call may be writing the inputs.
  const CallTimeout timeout(communicator, fields);
  detail::Arguments call{.collective = detail::Collective::allreduce,
                         .localError = errorIn(fields, communicator)};
  if (call.localError != nullptr) {
    detail::Adapter::run(communicator, call);  // Throws on every rank.
  }
  // As in Gloo: without inputs the outputs are the inputs, and a rank first folds its own.
  const auto& inputs = fields.in.empty() ? fields.out : fields.in;
  call.in = inputs.front()->ptr;
  call.out = fields.out.front()->ptr;
  call.count = fields.elements;
  // The function is declared not to throw, which saves the ranks an exchange. If it does throw, the
  // communicator fails.
  const detail::Custom function{
      .steps = {.elementSize = fields.elementSize,
                .partialSize = fields.elementSize,
                .combine = [&](auto... operands) { fields.reduce(operands...); },
                .keepsFloatModes = true},
      .commutes = true};
  const auto* whole = fields.reduce.target<detail::WholeBufferFunction>();
  call.reduction = whole != nullptr ? whole->reduction : Reduction(function);

  // The fold of the local inputs must not touch the output until the ranks agree on the call. A
  // small call folds into a copy. A large one can afford to check the agreement first.
  constexpr size_t kLargeBytes = detail::kMiB;
  thread_local detail::Scratch copy;
  const size_t bytes = inputs.front()->size;
  void* folded = call.out;
  if (bytes > kLargeBytes) {
    detail::Arguments trial = call;
    trial.validateOnly = true;
    detail::Adapter::run(communicator, trial);
  } else if (inputs.size() > 1) {
    folded = copy.reserve(kLargeBytes);
  }
  std::string reason;
  try {
    for (size_t i = 1; i < inputs.size(); ++i) {
      if (whole != nullptr) {
        detail::copyUnlessSame(folded, call.in, bytes);
        detail::Reducer::customOf(call.reduction)
            ->combineWholeBuffers(folded, inputs[i]->ptr, fields.elements);
      } else {
        fields.reduce(folded, call.in, inputs[i]->ptr, fields.elements);
      }
      call.in = folded;
    }
  } catch (const std::exception& error) {
    reason = detail::concat("the reduce function threw: ", error.what());
  } catch (...) {
    reason = "the reduce function threw";
  }
  call.localError = reason.empty() ? nullptr : reason.c_str();
  detail::Adapter::run(communicator, call);
  for (const auto& output : fields.out) {
    detail::copyUnlessSame(output->ptr, call.out, bytes);
  }
} catch (const std::bad_alloc&) {
  detail::Adapter::failCall(communicator);
  throw detail::currentError(communicator.rank());
}

}  // namespace allfold
