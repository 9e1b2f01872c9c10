// A program that uses another MPI than the one that the preload was built for.
#pragma once

namespace allfold::preload {

/// If so, every call is passed on untouched. It is set while the library loads.
extern bool runsUnderOtherMpi;

/// Says so once, if another MPI has been loaded since, as by a Python module.
void checkForOtherMpi() noexcept;

}  // namespace allfold::preload
