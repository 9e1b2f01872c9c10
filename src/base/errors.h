// Making errors where memory may have run out.
#pragma once

#include <allfold/config.h>
#include <allfold/error.h>

#include <string_view>

namespace allfold::detail {

/// Inside a catch block: the exception as an Error. Any other kind becomes ErrorCode::system, with
/// `rank` at fault if there is the memory to say so.
ALLFOLD_API Error currentError(int rank = Error::kNoRank) noexcept;

/// Whether it stands for std::bad_alloc.
ALLFOLD_API bool isOutOfMemory(const Error& error) noexcept;

/// If there is no memory for it, the error says that instead.
ALLFOLD_API Error makeError(ErrorCode code, const char* message, int rank) noexcept;

/// `error` with more words around its reason, or as it is if there is no memory for them.
ALLFOLD_API Error reworded(const Error& error, std::string_view before,
                           std::string_view after = {}) noexcept;

/// ErrorCode::remote, for a rank that another has given up on, or that has given up itself.
ALLFOLD_API Error failureOf(int rank);

ALLFOLD_API Error lostConnection(int rank, std::string_view detail = "");

/// ErrorCode::system, for a system call that set errno to `number`.
ALLFOLD_API Error systemError(std::string_view action, int number);

}  // namespace allfold::detail
