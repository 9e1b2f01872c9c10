#pragma once

#include <string_view>
#include <vector>

#include "gloo/pairs.h"

namespace allfold::detail {

/// A TCP device on each interface of a list such as GLOO_SOCKET_IFNAME's. None if it is blank.
std::vector<GlooDevice> devicesOn(std::string_view interfaces);

}  // namespace allfold::detail
