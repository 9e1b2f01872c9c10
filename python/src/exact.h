// allfold.exact_sum.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include "backend.h"

namespace allfold::pytorch {

/// Collective. The caller must hold the GIL.
double exactSumOf(Backend& backend, const py::handle& argument);

}  // namespace allfold::pytorch
