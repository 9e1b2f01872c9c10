// Torch's dtypes and ReduceOps, in allfold's terms.
#pragma once

#include <allfold/types.h>

#include <ATen/core/Tensor.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include <string_view>

namespace allfold::pytorch {

/// A ReduceOp for a built-in operation or a registered reducer. With `asComplex`, it takes pairs of
/// reals as complex numbers: torch hands complex tensors to some collectives in that form.
c10d::ReduceOp namedOp(std::string_view name, bool asComplex);

/// As namedOp(), for the operators, which get complex tensors as they are.
c10d::ReduceOp operationNamed(std::string_view name);

/// Throws if allfold cannot reduce the dtype.
DataType typeOf(at::ScalarType dtype);

/// Throws if the operation cannot be applied to the tensor's dtype.
Reduction reductionOf(const c10d::ReduceOp& op, const at::Tensor& tensor);

/// For collectives that only move elements, and so take any dtype.
DataType typeToMove(const at::Tensor& tensor);

}  // namespace allfold::pytorch
