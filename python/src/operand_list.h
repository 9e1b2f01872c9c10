// A list of tensors as one buffer with a block for each rank, without copying them together.
#pragma once

#include <span>
#include <vector>

#include "operand.h"

namespace allfold::pytorch {

/// The blocks are in host memory. Counts and starts are in elements, and starts are offsets from
/// data().
class OperandList {
 public:
  OperandList(at::TensorList tensors, size_t elementSize, Operand::Form form);

  void* data() const { return data_; }
  std::span<const size_t> counts() const { return counts_; }
  std::span<const size_t> starts() const { return starts_; }
  void writeBack() const;

 private:
  std::vector<Operand> operands_;
  std::vector<size_t> counts_;
  std::vector<size_t> starts_;
  void* data_ = nullptr;
};

}  // namespace allfold::pytorch
