// Copies that overwrite cache lines without first fetching them from the core that holds them.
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

/// Copies between disjoint ranges with the given kind of store, or with ordinary stores if the CPU
/// lacks that kind. The copy is always ordered before later stores, such as the one that publishes
/// the data.
ALLFOLD_API void copyWith(Stores stores, void* to, const void* from, size_t bytes);

}  // namespace allfold::detail
