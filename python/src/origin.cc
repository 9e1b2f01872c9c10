#include "origin.h"

#include <pybind11/chrono.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/utils/pybind.h>

namespace allfold::pytorch {

Origin Origin::within(const std::string& prefix, std::vector<uint64_t> members) const {
  return {c10::make_intrusive<c10d::PrefixStore>(prefix, store), name, std::move(members)};
}

// In Python, because the C++ class of the gloo backend needs the headers of torch's own Gloo.
std::shared_ptr<Session> Origin::connect(int rank, Session::Milliseconds timeout) const {
  const auto connectGloo = [&] {
    const py::gil_scoped_acquire held;
    return py::module_::import("allfold._registration")
        .attr("connect_gloo")(store, rank, globalRanks, name, timeout)
        .cast<GlooGroup>();
  };
  return Session::open(connectGloo, timeout);
}

}  // namespace allfold::pytorch
