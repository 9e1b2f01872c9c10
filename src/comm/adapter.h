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

  static void run(Communicator& communicator, const Arguments& arguments) {
    communicator.run(arguments);
  }
};

}  // namespace allfold::detail
