#include "comm/short_options.h"

#include "base/errors.h"
#include "mpi/connect.h"

namespace allfold {

// NOLINTNEXTLINE(misc-use-internal-linkage): older programs call it.
ALLFOLD_API Communicator fromMpi(MPI_Comm comm, const Options& options) try {
  return detail::communicatorOver(comm, detail::completed(options));
} catch (const std::bad_alloc&) {
  throw detail::currentError();
}

}  // namespace allfold
