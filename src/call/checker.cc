#include "call/checker.h"

#include <algorithm>

#include "base/device_pointer.h"
#include "base/digest.h"
#include "base/memory.h"

namespace allfold::detail {

Call CallChecker::check(const Arguments& arguments, const Device* device) {
  device_ = device;
  if (arguments.objection != nullptr) {
    refuse(arguments.objection);
  }
  if (arguments.root < 0 || arguments.root >= size_) {
    refuse("the root is ", arguments.root, "; it must be 0 to ", size_ - 1);
  }
  Call call{{.collective = arguments.collective, .root = arguments.root, .count = arguments.count},
            arguments.collective,
            static_cast<const std::byte*>(arguments.in),
            static_cast<std::byte*>(arguments.out),
            arguments.count,
            arguments.root};
  chooseReducer(arguments.reduction, call);
  if (call.collective == Collective::fusedAllreduce) {
    checkFused(arguments.buffers, call);
  } else if (call.collective == Collective::allocate) {
    checkedBytes(call.count, static_cast<size_t>(size_) + 1);
    call.count = 0;
  } else if (arguments.inShape != nullptr) {
    checkViews(arguments, call);
  } else {
    checkBuffers(call);
  }
  if (call.count == 0 || arguments.rehearsal) {
    call.collective = Collective::barrier;
    call.count = 0;
  }
  return call;
}

void CallChecker::chooseReducer(const Reduction& reduction, Call& call) {
  call.reducer = Reducer::of(reduction, static_cast<size_t>(size_));
  call.description.identify(reduction, call.reducer.elementSize,
                            device_ != nullptr && call.collective != Collective::barrier);
  if (const Custom* custom = Reducer::customOf(reduction)) {
    call.reducer.thrown = custom->mayThrow ? &thrown_ : nullptr;
  } else if (call.collective == Collective::allgather || call.collective == Collective::broadcast) {
    call.reducer = Reducer::copying(call.reducer.elementSize);
  } else if (reduction.op() == Op::scaledSum) {
    converter_ = call.reducer;
    call.converter = &converter_;
    call.reducer = converter_.within(Form::partial);
  }
}

void CallChecker::checkViews(const Arguments& arguments, Call& call) {
  const Layout& input = input_.emplace(call.in, *arguments.inShape, call.storedSize(), "input");
  const auto ranks = static_cast<size_t>(size_);
  const size_t inBlocks = call.collective == Collective::reduceScatter ? ranks : 1;
  const size_t outBlocks = call.collective == Collective::allgather ? ranks : 1;
  call.description.count = call.count = input.count() / inBlocks;
  call.inLayout = input.isContiguous() ? nullptr : &input;
  if (call.collective == Collective::reduce && rank_ != call.root) {
    checkPlace(call.in, input.count(), nullptr, 0);
    return;
  }
  const bool same = call.in == call.out && *arguments.inShape == *arguments.outShape;
  const Layout& output =
      same ? input : output_.emplace(call.out, *arguments.outShape, call.storedSize(), "output");
  if (input.count() % inBlocks != 0 || output.count() != checkedBytes(call.count, outBlocks)) {
    refuse("the input view has ", input.count(), " elements, which does not suit the output's ",
           output.count());
  }
  call.outLayout = output.isContiguous() ? nullptr : &output;
  if (input.isContiguous() && output.isContiguous()) {
    checkBuffers(call);
  } else {
    checkPlace(call.in, input.count(), call.out, output.count());
    output.checkWritable();
    input.checkApartFrom(output);
  }
}

void CallChecker::checkPlace(const void* in, size_t inBytes, const void* out,
                             size_t outBytes) const {
  const auto check = [&](const void* pointer, const char* role) {
    device_ != nullptr ? device_->checkPointer(pointer, role) : checkOnHost(pointer, role);
  };
  if (inBytes > 0) {
    check(in, "input");
  }
  if (outBytes > 0 && out != in) {
    check(out, "output");
  }
}

void CallChecker::checkBuffers(const Call& call) const {
  const size_t bytes = checkedBytes(call.count, call.storedSize());
  size_t inBytes = bytes;
  size_t outBytes = bytes;
  uintptr_t inPlaceOut = addressOf(call.in);
  if (call.collective == Collective::reduceScatter) {
    inBytes = checkedBytes(call.count, call.storedSize() * static_cast<size_t>(size_));
    inPlaceOut += static_cast<size_t>(rank_) * bytes;
  } else if (call.collective == Collective::allgather) {
    outBytes = checkedBytes(call.count, call.storedSize() * static_cast<size_t>(size_));
    inPlaceOut -= static_cast<size_t>(rank_) * bytes;
  } else if (call.collective == Collective::reduce && rank_ != call.root) {
    outBytes = 0;
  }
  checkBuffer(call.in, inBytes, "input");
  checkBuffer(call.out, outBytes, "output");
  checkPlace(call.in, inBytes, call.out, outBytes);
  checkOverlap(call.in, inBytes, call.out, outBytes,
               outBytes == 0 || addressOf(call.out) == inPlaceOut ||
                   (call.collective == Collective::reduceScatter && call.out == call.in));
}

void CallChecker::checkFused(std::span<const Buffer> buffers, Call& call) {
  Description& whole = call.description;
  extents_.clear();
  for (const Buffer& buffer : buffers) {
    const size_t bytes = checkedBytes(buffer.count, call.storedSize());
    checkBuffer(buffer.in, bytes, "input");
    checkBuffer(buffer.out, bytes, "output");
    checkPlace(buffer.in, bytes, buffer.out, bytes);
    whole.count += buffer.count;
    whole.layout = shortDigestOf(std::as_bytes(std::span(&buffer.count, 1)), whole.layout);
    if (bytes > 0) {
      extents_.push_back({addressOf(buffer.out), addressOf(buffer.out) + bytes, true});
      if (buffer.in != buffer.out) {
        extents_.push_back({addressOf(buffer.in), addressOf(buffer.in) + bytes, false});
      }
    }
  }
  std::ranges::sort(extents_, {}, &Extent::begin);
  uintptr_t usedTo = 0;
  uintptr_t writtenTo = 0;
  for (const Extent& extent : extents_) {
    if (extent.begin < (extent.written ? usedTo : writtenTo)) {
      refuse("an output of the fused call overlaps another buffer");
    }
    usedTo = std::max(usedTo, extent.end);
    writtenTo = extent.written ? extent.end : writtenTo;
  }
}

}  // namespace allfold::detail
