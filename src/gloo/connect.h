#pragma once

#include <allfold/gloo.h>

#include "gloo/pairs.h"

namespace allfold::detail {

/// fromGloo(), for connections on these devices. If there are none, they are on the context's.
Communicator fromGlooOn(const std::shared_ptr<::gloo::Context>& context,
                        std::vector<GlooDevice> devices, const Options& options);

}  // namespace allfold::detail
