#include "operand_list.h"

#include <algorithm>

#include "base/bytes.h"

namespace allfold::pytorch {

OperandList::OperandList(at::TensorList tensors, size_t elementSize, Operand::Form form) {
  using detail::addressOf;
  operands_.reserve(tensors.size());
  counts_.reserve(tensors.size());
  starts_.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    // Starts are counted in elements, so a tensor that is not aligned to its element size is
    // copied.
    const bool aligned = addressOf(tensor.const_data_ptr()) % elementSize == 0;
    const Operand& added =
        operands_.emplace_back(tensor, elementSize, at::kCPU, aligned ? form : Operand::Form::copy);
    counts_.push_back(added.count());
    if (added.count() > 0 && (data_ == nullptr || addressOf(added.data()) < addressOf(data_))) {
      data_ = added.data();
    }
  }
  for (const Operand& operand : operands_) {
    starts_.push_back(
        operand.count() > 0 ? (addressOf(operand.data()) - addressOf(data_)) / elementSize : 0);
  }
}

void OperandList::writeBack() const {
  std::ranges::for_each(operands_, &Operand::writeBack);
}

}  // namespace allfold::pytorch
