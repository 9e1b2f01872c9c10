// A shorter way from Python to torch.ops.allfold.all_reduce_.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace allfold::pytorch {

/// Stands in for `boxed`, torch's binding of the operator, which takes half of a small call's time
/// to match the arguments to the schema. Calls still go through the dispatcher, so its modes and
/// the profiler see them. Whatever needs `__torch_function__` or a conversion goes to `boxed`.
py::cpp_function unboxedAllreduce(const py::object& boxed);

}  // namespace allfold::pytorch
