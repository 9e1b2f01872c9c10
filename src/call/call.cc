#include "call/call.h"

#include <algorithm>

#include "base/digest.h"
#include "base/memory.h"
#include "reduce/copy.h"

namespace allfold::detail {

void Call::finishFrom(std::span<const void*> inputs, int rank) const {
  switch (collective) {
    case Collective::reduceScatter:
      for (const void*& input : inputs) {
        input = static_cast<const std::byte*>(input) + static_cast<size_t>(rank) * bytes();
      }
      [[fallthrough]];
    case Collective::allreduce:
      reducer.fold(out, inputs, count);
      break;
    case Collective::reduce:
      reducer.fold(out, inputs, rank == root ? count : 0);
      break;
    case Collective::allgather:
      for (size_t block = 0; block < inputs.size(); ++block) {
        copyBytes(out + block * bytes(), inputs[block], bytes());
      }
      break;
    case Collective::broadcast:
      copyBytes(out, inputs[static_cast<size_t>(root)], bytes());
      break;
    default:
      break;
  }
}

Call CallChecker::check(const Arguments& arguments) {
  if (arguments.objection != nullptr) {
    refuse(arguments.objection);
  }
  const Reduction& reduction = arguments.reduction;
  const Reducer reducer = reducerFor(reduction);
  Call call{
      {reduction.isCustom() ? Description::custom : Description::builtin, arguments.collective,
       reduction.type(), reduction.op(), arguments.root, arguments.count, reducer.elementSize},
      arguments.collective,
      static_cast<const std::byte*>(arguments.in),
      static_cast<std::byte*>(arguments.out),
      arguments.count,
      arguments.root,
      reducer};
  if (call.root < 0 || call.root >= size_) {
    refuse("the root is ", call.root, "; it must be 0 to ", size_ - 1);
  }
  if (call.collective == Collective::fusedAllreduce) {
    checkFused(arguments.buffers, call);
  } else if (call.collective == Collective::allocate) {
    checkedBytes(call.count, static_cast<size_t>(size_) + 1);
    call.count = 0;
  } else {
    checkBuffers(call);
  }
  if (call.count == 0 || arguments.rehearsal) {
    call.collective = Collective::barrier;
    call.count = 0;
  }
  return call;
}

void CallChecker::checkBuffers(const Call& call) const {
  const size_t bytes = checkedBytes(call.count, call.reducer.elementSize);
  size_t inBytes = bytes;
  size_t outBytes = bytes;
  uintptr_t inPlaceOut = addressOf(call.in);
  if (call.collective == Collective::reduceScatter) {
    inBytes = checkedBytes(call.count, call.reducer.elementSize * static_cast<size_t>(size_));
    inPlaceOut += static_cast<size_t>(rank_) * bytes;
  } else if (call.collective == Collective::allgather) {
    outBytes = checkedBytes(call.count, call.reducer.elementSize * static_cast<size_t>(size_));
    inPlaceOut -= static_cast<size_t>(rank_) * bytes;
  } else if (call.collective == Collective::reduce && rank_ != call.root) {
    outBytes = 0;
  }
  checkBuffer(call.in, inBytes, "input");
  checkBuffer(call.out, outBytes, "output");
  checkOverlap(call.in, inBytes, call.out, outBytes,
               outBytes == 0 || addressOf(call.out) == inPlaceOut);
}

void CallChecker::checkFused(std::span<const Buffer> buffers, Call& call) {
  Description& whole = call.description;
  extents_.clear();
  for (const Buffer& buffer : buffers) {
    const size_t bytes = checkedBytes(buffer.count, call.reducer.elementSize);
    checkBuffer(buffer.in, bytes, "input");
    checkBuffer(buffer.out, bytes, "output");
    whole.count += buffer.count;
    whole.layout = digestOf(std::as_bytes(std::span(&buffer.count, 1)), whole.layout);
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
