// For programs that were compiled when Options ended before `compression`. They call the functions
// that lack ALLFOLD_READS_OPTIONS, which only a file without the public header can define.
#pragma once

#include <allfold/options.h>

namespace allfold::detail {

/// Reads only what they have.
inline Options completed(const Options& old) {
  return {old.mode,   old.algorithm, old.bcubeBase,     old.sharedMemory,
          old.hostId, old.timeout,   old.glooSyncPairs, old.log};
}

}  // namespace allfold::detail
