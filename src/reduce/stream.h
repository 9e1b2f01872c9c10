// A copy with non-temporal stores, which go to main memory and take no line from another core.
#pragma once

#include <cstddef>

namespace allfold::detail {

/// The ranges must be apart. Where the CPU has no such stores, it is an ordinary copy.
void streamBytes(void* to, const void* from, size_t bytes);

/// Orders them before later stores, such as the one that publishes the data.
void finishStreaming();

}  // namespace allfold::detail
