#pragma once

#include <ATen/core/Tensor.h>

namespace allfold::pytorch {

/// As at::empty() of one dimension. The tensor is in a shared buffer if it is large enough, is for
/// the CPU, and this process shares memory with other ranks. It is not collective.
at::Tensor emptyShared(int64_t count, const at::TensorOptions& options);

}  // namespace allfold::pytorch
