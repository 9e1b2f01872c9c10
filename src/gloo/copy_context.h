#pragma once

#include <gloo/context.h>

#include <memory>

namespace allfold::detail {

/// Collective. A context of the same ranks and device, with connections of its own.
std::shared_ptr<::gloo::Context> copyContext(const std::shared_ptr<::gloo::Context>& context);

}  // namespace allfold::detail
