#include "unboxed_call.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/python_variable.h>

#include "group_lookup.h"

namespace allfold::pytorch {

py::cpp_function unboxedAllreduce(const py::object& boxed) {
  const auto unboxed = c10::Dispatcher::singleton()
                           .findSchemaOrThrow("allfold::all_reduce_", "")
                           .typed<at::Tensor&(at::Tensor&, std::string_view, GroupName)>();
  const auto call = [=](py::object tensor, py::handle op, py::handle group) {
    if (!THPVariable_CheckExact(tensor.ptr()) || at::impl::torch_function_mode_enabled() ||
        !py::isinstance<py::str>(op) || !(group.is_none() || py::isinstance<py::str>(group))) {
      return boxed(tensor, op, group);
    }
    at::Tensor data = THPVariable_Unpack(tensor.ptr());
    const auto name = op.cast<std::string_view>();
    const auto groupName = group.cast<GroupName>();
    {
      const py::gil_scoped_release released;
      unboxed.call(data, name, groupName);
    }
    return tensor;
  };
  return {call, py::name("all_reduce_"), py::arg("tensor"), py::arg("op") = "sum",
          py::arg("group") = py::none()};
}

}  // namespace allfold::pytorch
