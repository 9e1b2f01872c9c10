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
    Block piece;
    const void* elements = &piece;
    if (inLayout != nullptr) {
      inLayout->gather(&piece, slice.offset + done, length);
    } else {
      elements = in + (slice.offset + done) * storedSize();
    }
    converter->fold(to + done * reducer.elementSize, Form::partial, {&elements, 1}, Form::element,
                    length);
  }
}

void Call::readAll(std::byte* to) const {
  if (packedInput()) {
    read(to, {0, inputCount()});
    return;
  }
  for (int index = 0; index < inputBlocks(); ++index) {
    read(to + block(index).offset * reducer.elementSize, inputBlock(index));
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
    Block piece;
    void* to =
        outLayout != nullptr ? piece.bytes.data() : out + (slice.offset + done) * storedSize();
    const void* values = from + done * reducer.elementSize;
    converter->fold(to, Form::element, {&values, 1}, Form::partial, length);
    if (outLayout != nullptr) {
      outLayout->scatter(slice.offset + done, &piece, length);
    }
  }
}

void Call::foldInto(std::span<const void*> inputs, size_t total) const {
  if (plainOutput()) {
    reducer.fold(out, inputs, total);
    return;
  }
  const size_t step = kBlockBytes / reducer.elementSize;
  for (size_t done = 0; done < total; done += step) {
    const size_t length = std::min(step, total - done);
    Block piece;
    reducer.fold(&piece, inputs, length);
    write({done, length}, &piece);
    for (const void*& input : inputs) {
      input = advanced(input, length * reducer.elementSize);
    }
  }
}

void Call::finishFrom(std::span<const void*> inputs) const {
  if (!gets()) {
    return;
  }
  for (size_t giver = 0; pattern().scatters() && giver < inputs.size(); ++giver) {
    inputs[giver] = advanced(inputs[giver], startIn(static_cast<int>(giver)) * reducer.elementSize);
  }
  if (pattern().folds) {
    foldInto(inputs, outputBlock(0).count);
    return;
  }
  for (int index = 0; index < outputBlocks(); ++index) {
    write(outputBlock(index), inputs[static_cast<size_t>(pattern().gathers() ? index : root)]);
  }
}

}  // namespace allfold::detail
