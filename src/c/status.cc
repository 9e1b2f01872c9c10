// Exceptions as statuses.
#include "c/calls.h"

namespace allfold::c {
namespace {

static_assert(static_cast<int>(ErrorCode::aborted) + 1 == ALLFOLD_ERROR_ABORTED);

thread_local std::optional<Error> last;

}  // namespace

allfold_status statusOfCurrentError() noexcept {
  const Error& error = last.emplace(detail::currentError());
  return static_cast<allfold_status>(static_cast<int>(error.code()) + 1);
}

}  // namespace allfold::c

using allfold::c::last;

const char* allfold_error_message() {
  return last ? last->what() : "";
}

int allfold_error_rank() {
  return last ? last->rank() : allfold::Error::kNoRank;
}
