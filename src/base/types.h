// Facts about the built-in types and operations.
#pragma once

#include <allfold/types.h>

#include <array>
#include <cstddef>

namespace allfold::detail {

inline constexpr std::array<size_t, kDataTypeCount> kElementSizes{1, 1, 2, 2, 4, 4, 8,  8, 2,
                                                                  2, 4, 8, 1, 1, 8, 16, 1};

/// Whether parseOp() takes the text.
bool isOpName(std::string_view text);

}  // namespace allfold::detail
