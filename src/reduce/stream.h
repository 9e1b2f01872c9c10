// Copies whose stores need not first fetch their lines from the core that has them.
#pragma once

#include <allfold/config.h>

#include <cstddef>
#include <cstdint>

namespace allfold::detail {

enum class Stores : uint8_t {
  ordinary,
  string,     ///< REP MOVSB, which writes whole lines into the cache without reading them.
  streaming,  ///< Non-temporal: they go to main memory.
};

/// Whether the CPU says that its string stores are fast.
bool hasFastStringStores();

/// The ranges must be apart. Where the CPU has no such stores, it is an ordinary copy. All are
/// ordered before later stores, such as the one that publishes the data.
ALLFOLD_API void copyWith(Stores stores, void* to, const void* from, size_t bytes);

}  // namespace allfold::detail
