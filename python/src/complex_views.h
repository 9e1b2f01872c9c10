// Recognises complex tensors that torch's collectives pass to the backend as view_as_real(). A
// view's base usually shows that, but not in inference mode, nor if the complex tensor is itself a
// view of reals.
#pragma once

#include <ATen/core/Tensor.h>

namespace allfold::pytorch {

/// From now on, view_as_real() marks its results, in any mode.
void markComplexViews();

bool isComplexViewedAsReal(const at::Tensor& tensor);

}  // namespace allfold::pytorch
