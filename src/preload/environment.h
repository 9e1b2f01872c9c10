// What the preload reads from its surroundings, before any communicator is set up.
#pragma once

#include <allfold/options.h>
#include <allfold/reduce.h>

#include "base/digest.h"
#include "base/settings.h"
#include "mpi/status.h"

namespace allfold::preload {

struct Environment {
  /// For a set-up. Empty unless valid, so that it finds the same fault and tells every rank.
  Options options;
  bool valid = false;
  bool log = false;

  /// Ranks expect to share memory if this is the same, and not 0.
  uint32_t host = 0;
};

/// Read once.
inline const Environment& environment() {
  // Never destroyed: destructors may still call MPI at exit.
  static const Environment& once = *new Environment([]() -> Environment {
    try {
      const detail::Settings settings = detail::resolveSettings({});
      instructionSet();  // Reads ALLFOLD_ISA.
      return {{.mode = settings.mode,
               .algorithm = settings.algorithm,
               .bcubeBase = settings.bcubeBase,
               .timeout = settings.timeout.value_or(std::chrono::milliseconds::zero()),
               .compression = settings.compression},
              true,
              settings.log,
              settings.sharedMemory
                  ? detail::shortDigestOf(std::as_bytes(std::span(settings.hostId)),
                                          static_cast<uint32_t>(detail::nodeDigest())) |
                        1
                  : 0};
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalidArgument) {
        throw;
      }
      return {};
    }
  }());
  return once;
}

}  // namespace allfold::preload
