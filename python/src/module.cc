// The extension module, allfold._native.
#include <allfold/custom.h>

#include <pybind11/chrono.h>
#include <pybind11/functional.h>
#include <pybind11/stl/filesystem.h>
#include <torch/csrc/utils/pybind.h>

#include "backend.h"
#include "failure.h"
#include "interrupt.h"
#include "ordered_future.h"
#include "reduction.h"

namespace allfold::pytorch {
namespace {

PyObject* errorType = nullptr;  // Never released: errors may be raised while Python shuts down.

const char* nameOf(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalidArgument:
      return "invalid_argument";
    case ErrorCode::mismatch:
      return "mismatch";
    case ErrorCode::timeout:
      return "timeout";
    case ErrorCode::remote:
      return "remote";
    case ErrorCode::aborted:
      return "aborted";
    case ErrorCode::system:
      break;
  }
  return "system";
}

void raiseInPython(const Failure& failure) {
  if (PyErr_CheckSignals() != 0) {
    return;  // Ctrl-C ended the call, here or on a peer, and KeyboardInterrupt says it better.
  }
  // A peer's words may have been cut within a character.
  const std::string& text = failure.msg();
  const auto message = py::reinterpret_steal<py::object>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  const py::object error = py::handle(errorType)(message);
  error.attr("code") = nameOf(failure.code());
  error.attr("rank") = failure.rank() == Error::kNoRank ? py::none() : py::cast(failure.rank());
  PyErr_SetObject(errorType, error.ptr());
}

void defineError(py::module_& module) {
  const py::object base = py::module_::import("torch.distributed").attr("DistBackendError");
  errorType = PyErr_NewExceptionWithDoc(
      "allfold.Error", "`code` is the kind of failure, and `rank` the rank at fault or None.",
      base.ptr(), nullptr);
  module.attr("Error") = py::handle(errorType);
  py::register_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const Failure& failure) {
      raiseInPython(failure);
    } catch (const Error& error) {
      raiseInPython(Failure(error));
    }
  });
}

void defineBackend(py::module_& module) {
  const auto create = [](int rank, int size, std::chrono::milliseconds timeout,
                         const std::function<GlooGroup()>& connect) {
    const py::gil_scoped_release released;
    return c10::make_intrusive<Backend>(rank, size, Session::open(connect, timeout));
  };
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init(create))
      .def("describe", &Backend::describe)
      .def("_set_default_timeout", &Backend::setTimeout, py::arg("timeout"))
      .def("refuse_allocation", &Backend::refuseAllocation)
      // With a bound device, new_group() calls this on ranks that it leaves out. They have no part.
      .def("perform_nocolor_split", [](Backend& /*backend*/, const py::object& /*device*/) {})
      .def("allocate", [](Backend& backend, int64_t count, at::ScalarType dtype) {
        return backend.allocateTensor(count, dtype);
      });
}

std::vector<std::string> loadNames(const std::filesystem::path& library) {
  std::vector<std::string> names;
  for (const Reduction& reduction : loadReducers(library)) {
    names.emplace_back(reduction.name());
  }
  return names;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  defineError(module);
  defineBackend(module);
  defineOrderedFuture(module);
  module.def("op", namedOp, py::arg("name"), py::kw_only(), py::arg("as_complex") = false,
             "A ReduceOp for one of allfold's operations, or for a registered reducer.");
  module.def("load_reducers", loadNames, py::arg("path"),
             "Loads a shared library of reducers, and returns their names.");
  module.def("watch_interrupts", watchInterrupts);
  module.def("settle", Session::settleAll, py::kw_only(), py::arg("abort"),
             py::call_guard<py::gil_scoped_release>());
}

}  // namespace allfold::pytorch
