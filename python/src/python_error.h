// The Python exception allfold.Error, and the translation of C++ errors into it.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace allfold::pytorch {

/// Adds the class, and makes pybind11 raise it for a Failure or an Error.
void defineError(py::module_& module);

/// Rethrows the current exception as a Python one. Call it inside a catch block, with or without
/// the GIL. Torch's operators would turn a Failure into a plain DistBackendError, but they pass
/// Python exceptions on unchanged.
[[noreturn]] void rethrowForPython();

}  // namespace allfold::pytorch
