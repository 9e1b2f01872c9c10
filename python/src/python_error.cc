#include "python_error.h"

#include "failure.h"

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
    return;  // Ctrl-C ended the call, here or on a peer, so raise KeyboardInterrupt instead.
  }
  // A peer's message may have been truncated in the middle of a UTF-8 character.
  const std::string& text = failure.msg();
  const auto message = py::reinterpret_steal<py::object>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  const py::object error = py::handle(errorType)(message);
  error.attr("code") = nameOf(failure.code());
  error.attr("rank") = failure.rank() == Error::kNoRank ? py::none() : py::cast(failure.rank());
  PyErr_SetObject(errorType, error.ptr());
}

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const Failure& failure) {
    raiseInPython(failure);
  } catch (const Error& error) {
    raiseInPython(Failure(error));
  }
}

}  // namespace

void defineError(py::module_& module) {
  const py::object base = py::module_::import("torch.distributed").attr("DistBackendError");
  errorType = PyErr_NewExceptionWithDoc(
      "allfold.Error", "`code` is the kind of failure, and `rank` the rank at fault or None.",
      base.ptr(), nullptr);
  module.attr("Error") = py::handle(errorType);
  py::register_exception_translator(translate);
}

void rethrowForPython() {
  const py::gil_scoped_acquire held;
  translate(std::current_exception());
  throw py::error_already_set();
}

}  // namespace allfold::pytorch
