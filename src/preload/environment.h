// What the preload reads from its surroundings, before any communicator is set up.
#pragma once

#include <allfold/options.h>
#include <allfold/reduce.h>

#include "base/device_pointer.h"
#include "base/settings.h"

namespace allfold::preload {

struct Environment {
  /// For fromMpi(). Empty unless valid, so that it finds the same fault and tells every rank.
  Options options;
  bool valid = false;
};

/// Read once.
inline const Environment& environment() {
  // Never destroyed: destructors may still call MPI at exit.
  static const Environment& once = *new Environment([]() -> Environment {
    detail::findCudaDriver();  // An MPI that takes GPU pointers has loaded it by now.
    try {
      const detail::Settings settings = detail::resolveSettings({});
      instructionSet();  // Reads ALLFOLD_ISA.
      return {{.mode = settings.mode,
               .algorithm = settings.algorithm,
               .bcubeBase = settings.bcubeBase,
               .timeout = settings.timeout.value_or(std::chrono::milliseconds::zero())},
              true};
    } catch (const Error&) {
      return {};
    }
  }());
  return once;
}

}  // namespace allfold::preload
