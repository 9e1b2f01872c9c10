#pragma once

#include <allfold/gloo.h>

#include "gloo/pairs.h"

namespace allfold::detail {

/// Like fromGloo(), but makes its connections on `devices`, or on the context's device if that list
/// is empty.
Communicator fromGlooOn(const std::shared_ptr<::gloo::Context>& context,
                        std::vector<GlooDevice> devices, const Options& options);

}  // namespace allfold::detail
