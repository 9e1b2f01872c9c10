// Detects a program that uses another MPI than the one that the preload was built for.
#pragma once

namespace allfold::preload {

/// True if the program uses another MPI, in which case every call is passed on untouched. It is set
/// while the preload loads.
extern bool runsUnderOtherMpi;

/// Looks again for another MPI, which a Python module, say, may have loaded later. Prints a warning
/// at most once.
void checkForOtherMpi() noexcept;

}  // namespace allfold::preload
