// Copies whose stores need not first fetch their lines from the core that has them.
#pragma once

#include <allfold/config.h>

#include <cstddef>
#include <cstdint>

#include "base/bytes.h"

namespace allfold::detail {

enum class Stores : uint8_t {
  ordinary,
  string,     ///< REP MOVSB, which writes whole lines into the cache without reading them.
  streaming,  ///< Non-temporal: they go to main memory.
};

/// Whether the CPU says that its string stores are fast.
bool hasFastStringStores();

/// On AMD they are slow if the two addresses are a few bytes apart modulo 4096.
inline bool suitsStringStores(const void* to, const void* from) {
  const uintptr_t offset = (addressOf(to) - addressOf(from)) % 4096;
  return offset == 0 || (offset >= 64 && offset <= 4096 - 64);
}

/// The ranges must be apart. Where the CPU has no such stores, it is an ordinary copy. All are
/// ordered before later stores, such as the one that publishes the data.
ALLFOLD_API void copyWith(Stores stores, void* to, const void* from, size_t bytes);

}  // namespace allfold::detail
