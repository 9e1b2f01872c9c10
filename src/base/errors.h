// Functions that build Errors. The noexcept ones work even when memory has run out.
#pragma once

#include <allfold/config.h>
#include <allfold/error.h>

#include <string_view>

namespace allfold::detail {

/// Converts the exception that is being handled to an Error; call it inside a catch block. An
/// exception of another type becomes ErrorCode::system, and names `rank` as the cause unless memory
/// has run out.
ALLFOLD_API Error currentError(int rank = Error::kNoRank) noexcept;

/// Whether `error` was made from a std::bad_alloc.
ALLFOLD_API bool isOutOfMemory(const Error& error) noexcept;

/// Builds an Error without throwing. If memory has run out, it returns an out-of-memory error
/// instead.
ALLFOLD_API Error makeError(ErrorCode code, const char* message, int rank) noexcept;

/// Returns `error` with `before` and `after` added around its message, or unchanged if memory has
/// run out.
ALLFOLD_API Error reworded(const Error& error, std::string_view before,
                           std::string_view after = {}) noexcept;

/// The ErrorCode::remote error for a rank that has failed, or that another rank has stopped waiting
/// for.
ALLFOLD_API Error failureOf(int rank);

ALLFOLD_API Error lostConnection(int rank, std::string_view detail = "");

/// ErrorCode::system, for a system call that set errno to `number`.
ALLFOLD_API Error systemError(std::string_view action, int number);

}  // namespace allfold::detail
