#include "call/call.h"

#include <algorithm>

namespace allfold::detail {

void Call::pack(std::byte* to, Slice slice) const {
  if (converter == nullptr) {
    inLayout->gather(to, slice.offset, slice.count);
    return;
  }
  const size_t step = kBlockBytes / storedSize();
  for (size_t done = 0; done < slice.count; done += step) {
    const size_t length = std::min(step, slice.count - done);
    Block block;
    const void* elements = &block;
    if (inLayout != nullptr) {
      inLayout->gather(&block, slice.offset + done, length);
    } else {
      elements = in + (slice.offset + done) * storedSize();
    }
    converter->fold(to + done * reducer.elementSize, Form::partial, {&elements, 1}, Form::element,
                    length);
  }
}

void Call::unpack(Slice slice, const std::byte* from) const {
  if (converter == nullptr) {
    outLayout->scatter(slice.offset, from, slice.count);
    return;
  }
  const size_t step = kBlockBytes / storedSize();
  for (size_t done = 0; done < slice.count; done += step) {
    const size_t length = std::min(step, slice.count - done);
    Block block;
    void* to =
        outLayout != nullptr ? block.bytes.data() : out + (slice.offset + done) * storedSize();
    const void* values = from + done * reducer.elementSize;
    converter->fold(to, Form::element, {&values, 1}, Form::partial, length);
    if (outLayout != nullptr) {
      outLayout->scatter(slice.offset + done, &block, length);
    }
  }
}

void Call::foldInto(std::span<const void*> inputs) const {
  if (plainOutput()) {
    reducer.fold(out, inputs, count);
    return;
  }
  const size_t step = kBlockBytes / reducer.elementSize;
  for (size_t done = 0; done < count; done += step) {
    const size_t length = std::min(step, count - done);
    Block block;
    reducer.fold(&block, inputs, length);
    write({done, length}, &block);
    for (const void*& input : inputs) {
      input = advanced(input, length * reducer.elementSize);
    }
  }
}

void Call::finishFrom(std::span<const void*> inputs, int rank) const {
  if (collective == Collective::barrier || !hasOutput(rank)) {
    return;
  }
  if (collective == Collective::allgather) {
    for (size_t block = 0; block < inputs.size(); ++block) {
      write({block * count, count}, inputs[block]);
    }
  } else if (collective == Collective::broadcast) {
    write({0, count}, inputs[static_cast<size_t>(root)]);
  } else {
    if (collective == Collective::reduceScatter) {
      for (const void*& input : inputs) {
        input = advanced(input, static_cast<size_t>(rank) * bytes());
      }
    }
    foldInto(inputs);
  }
}

}  // namespace allfold::detail
