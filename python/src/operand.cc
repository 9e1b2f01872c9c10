#include "operand.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <utility>

namespace allfold::pytorch {

bool anyOverlap(at::TensorList tensors) {
  c10::SmallVector<std::pair<uintptr_t, uintptr_t>, 8> extents;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.is_contiguous() && tensor.numel() > 0) {
      const auto begin = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
      extents.emplace_back(begin, begin + tensor.nbytes());
    }
  }
  std::ranges::sort(extents);
  return std::ranges::adjacent_find(extents, [](const auto& first, const auto& second) {
           return second.first < first.second;
         }) != extents.end();
}

Operand::Operand(const at::Tensor& tensor, size_t elementSize, c10::Device device, Form form)
    : tensor_(tensor), memory_(tensor), elementSize_(elementSize) {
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
