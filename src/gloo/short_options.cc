#include "comm/short_options.h"

#include "base/errors.h"
#include "gloo/connect.h"

namespace allfold {

// NOLINTNEXTLINE(misc-use-internal-linkage): older programs call it.
ALLFOLD_API Communicator fromGloo(const std::shared_ptr<::gloo::Context>& context,
                                  const Options& options) try {
  return detail::communicatorOver(context, detail::completed(options));
} catch (const std::bad_alloc&) {
  throw detail::currentError();
}

}  // namespace allfold
