// What the preload reads from its surroundings, before any communicator is set up.
#pragma once

#include <allfold/options.h>
#include <allfold/reduce.h>

#include <link.h>

#include <string_view>

#include "base/device_pointer.h"
#include "base/settings.h"

namespace allfold::preload {

struct Environment {
  /// For fromMpi(). Empty unless valid, so that it finds the same fault and tells every rank.
  Options options;
  bool valid = false;
};

/// Whether AMD's or Intel's GPU runtime is loaded. allfold cannot tell their pointers from the
/// host's.
inline bool hasForeignGpus() {
  const auto isRuntime = [](dl_phdr_info* library, size_t /*size*/, void* /*data*/) {
    const std::string_view path = library->dlpi_name;
    return static_cast<int>(path.find("/libamdhip64.") != std::string_view::npos ||
                            path.find("/libze_loader.") != std::string_view::npos);
  };
  static const bool loaded = dl_iterate_phdr(isRuntime, nullptr) != 0;
  return loaded;
}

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
