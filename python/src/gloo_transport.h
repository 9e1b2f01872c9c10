// A Transport over the sends and receives of torch's gloo backend.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <memory>

#include "base/transport.h"

namespace allfold::pytorch {

/// Whether the transport needs this tag of the group for itself.
bool isReservedTag(int tag);

/// The transport's abandon() closes all connections of `gloo`.
std::unique_ptr<detail::Transport> makeGlooTransport(c10::intrusive_ptr<c10d::Backend> gloo);

}  // namespace allfold::pytorch
