// The future that Python gets from an asynchronous call. Torch's own does not tell the backend when
// a callback is added, which is what fixes the place of that callback's calls.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace allfold::pytorch {

/// Adds the classes Work and Future, which derive from torch's.
void defineOrderedFuture(py::module_& module);

}  // namespace allfold::pytorch
