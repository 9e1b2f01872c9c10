// The native part of allfold.ShardSum.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace allfold::pytorch {

void defineShardFold(py::module_& module);

}  // namespace allfold::pytorch
