// allfold.Error.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace allfold::pytorch {

/// Adds the class, and makes pybind11 raise it for a Failure or an Error.
void defineError(py::module_& module);

/// Inside a catch block, with or without the GIL. Torch's operators would turn a Failure into a
/// plain DistBackendError, but they pass on an exception that is Python's already.
[[noreturn]] void rethrowForPython();

}  // namespace allfold::pytorch
