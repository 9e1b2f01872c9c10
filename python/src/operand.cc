#include "operand.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"

namespace allfold::pytorch {

Operand::Operand(const at::Tensor& tensor, const Reduction& reduction, c10::Device device,
                 Form form)
    : tensor_(tensor), memory_(tensor), elementSize_(reduction.elementSize()) {
  if (tensor.layout() != at::kStrided || tensor.is_nested()) {
    detail::refuse("this collective takes only dense tensors");
  }
  if (tensor.nbytes() % elementSize_ != 0) {
    detail::refuse("the tensor has ", tensor.nbytes(), " bytes, but '", reduction.name(),
                   "' takes elements of ", elementSize_);
  }
  // A tensor whose storage was freed keeps its shape, as FSDP's parameters do.
  if (tensor.numel() > 0 && tensor.storage().nbytes() == 0) {
    detail::refuse("the tensor's storage has been freed");
  }
  const bool viewable = form == Form::strided && tensor.itemsize() == elementSize_ &&
                        std::cmp_less_equal(tensor.dim(), Shape::kMaxDimensions);
  if (!(tensor.is_contiguous() || viewable) || tensor.is_conj() || tensor.is_neg() ||
      form == Form::copy || tensor.device() != device) {
    memory_ = at::empty(tensor.sizes(), tensor.options().device(device)).copy_(tensor);
  }
}

View<void> Operand::view() const {
  if (isContiguous()) {
    return {data(), {count()}, {1}};
  }
  const auto dimensions = static_cast<size_t>(memory_.dim());
  std::array<size_t, Shape::kMaxDimensions> sizes{};
  std::ranges::copy(memory_.sizes(), sizes.begin());
  return {data(), std::span(sizes).first(dimensions), std::span(memory_.strides())};
}

void Operand::writeBack() const {
  if (!memory_.is_same(tensor_)) {
    tensor_.copy_(memory_);
  }
}

}  // namespace allfold::pytorch
