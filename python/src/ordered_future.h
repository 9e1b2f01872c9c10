// The future that Python gets from an asynchronous call. Collectives that a callback makes are
// ordered by the time at which the callback was added, so that all ranks have one order. Torch's
// own future does not tell the backend of that moment.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace allfold::pytorch {

/// Adds the classes Work and Future, which derive from torch's.
void defineOrderedFuture(py::module_& module);

}  // namespace allfold::pytorch
