// The door into Communicator for the libraries that supply a transport.
#pragma once

#include <allfold/communicator.h>

#include "base/settings.h"
#include "base/transport.h"

namespace allfold::detail {

struct Adapter {
  /// Collective.
  static Communicator create(const Connector& connect, const Options& options) {
    return {connect, options};
  }

  /// Takes part in a call only to refuse it, so that every rank throws and none waits.
  static void object(Communicator& communicator, Collective collective, const char* reason) {
    communicator.run({.collective = collective, .objection = reason});
  }
};

}  // namespace allfold::detail
