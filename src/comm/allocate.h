#pragma once

#include "base/mapping.h"

namespace allfold::detail {

/// For an adapter that may hand out memory unasked: a shared buffer, which is not zeroed. It is not
/// collective. Returns null if the caller should use ordinary memory: for a small buffer, if this
/// process shares memory with no rank, or if anything fails.
ALLFOLD_API Mapping offerSharedBuffer(size_t bytes) noexcept;

}  // namespace allfold::detail
