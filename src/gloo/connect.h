#pragma once

#include <allfold/communicator.h>

#include <gloo/context.h>

namespace allfold::detail {

/// fromGloo(), for both layouts of Options.
Communicator communicatorOver(const std::shared_ptr<::gloo::Context>& context,
                              const Options& options);

}  // namespace allfold::detail
