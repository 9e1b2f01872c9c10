#include "group_lookup.h"

#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <torch/csrc/utils/pybind.h>

#include <string>
#include <vector>

#include "failure.h"

namespace allfold::pytorch {
namespace {

// Only torch's Python code knows which group is the default one.
std::string nameOfDefaultGroup() {
  const py::gil_scoped_acquire held;
  const py::object world = py::module_::import("torch.distributed").attr("group").attr("WORLD");
  if (world.is_none()) {
    throw Failure(ErrorCode::invalidArgument,
                  "there is no default process group; call init_process_group first");
  }
  return world.attr("group_name").cast<std::string>();
}

}  // namespace

// Each thread caches the groups that it has found. An entry is valid until its session ends,
// because a name can pass to a new group only once the old group has been shut down or aborted.
FoundGroup findGroup(GroupName name, c10::Device device) {
  struct Known {
    std::optional<std::string> name;
    c10::DeviceType type;
    c10::weak_intrusive_ptr<Backend> backend;
  };
  thread_local std::vector<Known> known;

  const auto matches = [&](const Known& entry) {
    return entry.name == name && entry.type == device.type();
  };
  if (const auto entry = std::ranges::find_if(known, matches); entry != known.end()) {
    if (auto backend = entry->backend.lock(); backend && !backend->session()->hasEnded()) {
      Backend* const ours = backend.get();
      return {std::move(backend), ours};
    }
  }
  const auto group = c10d::resolve_process_group(name ? std::string(*name) : nameOfDefaultGroup());
  const auto backend = group->getBackend(device.type());
  const auto ours = c10::dynamic_intrusive_pointer_cast<Backend>(backend);
  if (!ours || !ours->session()->takes(device)) {
    return {backend, nullptr};
  }
  std::erase_if(known,
                [&](const Known& entry) { return matches(entry) || entry.backend.expired(); });
  known.push_back(
      {std::optional<std::string>(name), device.type(), c10::weak_intrusive_ptr<Backend>(ours)});
  return {backend, ours.get()};
}

}  // namespace allfold::pytorch
