// Some of torch's collectives pass a complex tensor on as view_as_real() of it. Autograd knows a
// view's base, but not in inference mode, nor if the complex tensor is itself a view of reals.
#pragma once

#include <ATen/core/Tensor.h>

namespace allfold::pytorch {

/// From now on, view_as_real() marks its results, in any mode.
void markComplexViews();

bool isComplexViewedAsReal(const at::Tensor& tensor);

}  // namespace allfold::pytorch
