// The extension module, allfold._native.
#include <allfold/custom.h>

#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include "backend.h"
#include "base/settings.h"
#include "exact.h"
#include "interrupt.h"
#include "ordered_future.h"
#include "python_error.h"
#include "reduction.h"
#include "shards.h"
#include "shared_tensor.h"
#include "unboxed_call.h"

namespace allfold::pytorch {
namespace {

void defineBackend(py::module_& module) {
  const auto create = [](c10::intrusive_ptr<c10d::Store> store, int rank,
                         std::vector<uint64_t> globalRanks, std::string name,
                         std::chrono::milliseconds timeout, bool connects, const Backend* world) {
    const py::gil_scoped_release released;
    const Origin origin{std::move(store), std::move(name), std::move(globalRanks)};
    const auto setUp = world != nullptr ? world->session()->worldSetUp() : nullptr;
    return c10::make_intrusive<Backend>(
        rank, origin,
        connects ? origin.connect(rank, timeout, origin.globalRanks, setUp.get())
                 : Session::unconnected(timeout));
  };
  // For code that takes the backend for the gloo backend.
  const auto options = [](Backend& backend) {
    if (!backend.glooOptions) {
      const Origin origin = backend.origin();
      backend.glooOptions = py::module_::import("allfold._registration")
                                .attr("gloo_options")(origin.globalRanks, origin.name)
                                .cast<c10::intrusive_ptr<Backend::Options>>();
    }
    backend.glooOptions->timeout = backend.session()->timeout();
    return backend.glooOptions;
  };
  const auto createDevice = [](const Backend& /*backend*/) -> py::object {
    return py::module_::import("torch.distributed").attr("ProcessGroupGloo").attr("create_device");
  };
  const auto setTimeout = [](Backend& backend, std::chrono::milliseconds timeout) {
    if (const GlooGroup gloo = backend.session()->gloo()) {
      py::cast(gloo).attr("_set_default_timeout")(timeout);
    }
    backend.session()->setTimeout(timeout);
  };
  const py::call_guard<py::gil_scoped_release> withoutGil;
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init(create))
      .def("describe", &Backend::describe)
      .def("mark_as_default", &Backend::markAsDefault)
      .def("print_report", &Backend::printReport, py::kw_only(), py::arg("waits"), withoutGil)
      .def("exact_sum", exactSumOf)
      .def(
          "takes",
          [](Backend& backend, const at::Tensor& tensor) { return backend.areOurs(tensor); },
          withoutGil)
      .def("spans_hosts", [](Backend& backend) { return backend.session()->spansHosts(); })
      .def("average_compressed", &Backend::averageCompressed, withoutGil)
      .def("_set_default_timeout", setTimeout, py::arg("timeout"))
      .def_property_readonly("options", options)
      .def_property_readonly("create_device", createDevice)
      .def("refuse_allocation", &Backend::refuseAllocation)
      // With a bound device, new_group() calls this on ranks that it leaves out. They have no part.
      .def("perform_nocolor_split", [](Backend& /*backend*/, const py::object& /*device*/) {})
      // Backend::allocateTensor() is for DDP, and may change the dtype.
      .def(
          "allocate_tensor",
          [](Backend& /*backend*/, int64_t count, at::ScalarType dtype, c10::Device device) {
            return emptyShared(count, at::TensorOptions(dtype).device(device));
          },
          py::arg("size"), py::kw_only(), py::arg("dtype"), py::arg("device"))
      .def("allocate", &Backend::sharedZeros);
}

std::vector<std::string> loadNames(const py::object& path) {
  const auto library = py::module_::import("os").attr("fsencode")(path).cast<std::string>();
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
  defineShardFold(module);
  module.def("op", namedOp, py::arg("name"), py::kw_only(), py::arg("as_complex") = false,
             "A ReduceOp for one of allfold's operations, or for a registered reducer.");
  module.def("load_reducers", loadNames, py::arg("path"),
             "Loads a shared library of reducers, and returns their names.");
  module.def("compression_named",
             [](std::string_view text) { return name(detail::parseCompression(text)); });
  module.def("empty_shared",
             [](int64_t count, at::ScalarType dtype) { return emptyShared(count, dtype); });
  module.def("unboxed_all_reduce", unboxedAllreduce);
  module.def("print_remaining_report", printRemainingReport);
  module.def("watch_interrupts", watchInterrupts);
  module.def("settle", Session::settleAll, py::kw_only(), py::arg("abort"),
             py::call_guard<py::gil_scoped_release>());
}

}  // namespace allfold::pytorch
