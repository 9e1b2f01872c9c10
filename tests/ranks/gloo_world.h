#pragma once

#include <gloo/context.h>

#include <memory>

#include "ranks/world.h"

namespace allfold::test {

/// A new context over all ranks. Collective.
std::shared_ptr<::gloo::Context> connectContext();

}  // namespace allfold::test
