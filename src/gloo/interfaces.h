#pragma once

#include <string_view>
#include <vector>

#include "gloo/pairs.h"

namespace allfold::detail {

/// Creates a TCP device on each interface of a comma-separated list, as in GLOO_SOCKET_IFNAME.
std::vector<GlooDevice> devicesOn(std::string_view interfaces);

}  // namespace allfold::detail
