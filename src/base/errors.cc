#include "base/errors.h"

#include <system_error>

#include "base/text.h"

namespace allfold::detail {
namespace {

// The error to return when no memory is left to build another. It is built at load time, and
// copying it allocates nothing. It is never destroyed, because a static communicator may still need
// it at exit.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const Error& outOfMemory = *new Error(ErrorCode::system, "out of memory");

}  // namespace

Error currentError(int rank) noexcept try {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorCode::system, std::string(reasonOf(outOfMemory)), rank};
  } catch (const std::exception& error) {
    return {ErrorCode::system, error.what(), rank};
  } catch (...) {
    return {ErrorCode::system, "a function threw an exception of unknown type", rank};
  }
} catch (...) {
  return outOfMemory;
}

bool isOutOfMemory(const Error& error) noexcept {
  return std::string_view(error.what()) == outOfMemory.what();
}

Error makeError(ErrorCode code, const char* message, int rank) noexcept try {
  return {code, message, rank};
} catch (...) {
  return outOfMemory;
}

Error reworded(const Error& error, std::string_view before, std::string_view after) noexcept try {
  return {error.code(), concat(before, reasonOf(error), after), error.rank()};
} catch (...) {
  return error;
}

Error failureOf(int rank) {
  return {ErrorCode::remote, concat("rank ", rank, " has failed or does not answer"), rank};
}

Error lostConnection(int rank, std::string_view detail) {
  return {ErrorCode::remote,
          concat("lost the connection to rank ", rank, detail.empty() ? "" : ": ", detail), rank};
}

Error systemError(std::string_view action, int number) {
  return {ErrorCode::system,
          concat("cannot ", action, ": ", std::generic_category().message(number))};
}

}  // namespace allfold::detail
