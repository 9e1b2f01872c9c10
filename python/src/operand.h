// A tensor as a buffer of a collective.
#pragma once

#include <allfold/view.h>

#include <ATen/core/Tensor.h>

namespace allfold::pytorch {

/// Refers to the tensor's own memory where allfold can address it, and to a copy otherwise.
class Operand {
 public:
  enum class Form : uint8_t { strided, contiguous, copy };

  /// data() will be on `device`. A tensor on another device is copied there.
  Operand(const at::Tensor& tensor, size_t elementSize, c10::Device device, Form form);

  bool isContiguous() const { return memory_.is_contiguous(); }
  void* data() const { return memory_.data_ptr(); }
  size_t count() const { return memory_.nbytes() / elementSize_; }
  View<void> view() const;

  /// Copies the result into the tensor, if the operand is a copy. Call it for an output, once the
  /// collective has succeeded.
  void writeBack() const;

 private:
  at::Tensor tensor_;
  at::Tensor memory_;
  size_t elementSize_;
};

/// Whether any two of the tensors share memory. Tensors that are not contiguous are ignored,
/// because a call on a list works on copies of them.
bool anyOverlap(at::TensorList tensors);

}  // namespace allfold::pytorch
