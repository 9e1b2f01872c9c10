// Finds the backend that an operator's call is for.
#pragma once

#include <optional>
#include <string_view>

#include "backend.h"

namespace allfold::pytorch {

/// A process group's `group_name`, or none for the default group.
using GroupName = std::optional<std::string_view>;

struct FoundGroup {
  c10::intrusive_ptr<c10d::Backend> backend;
  Backend* ours;  // `backend` again if allfold runs the calls on this device, and otherwise null.
};

FoundGroup findGroup(GroupName name, c10::Device device);

}  // namespace allfold::pytorch
