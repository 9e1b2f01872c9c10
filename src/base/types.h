// Facts about the built-in types and operations.
#pragma once

#include <allfold/types.h>

#include <array>
#include <cstddef>

namespace allfold::detail {

inline constexpr size_t kDataTypeCount = static_cast<size_t>(DataType::float64) + 1;
inline constexpr size_t kOpCount = static_cast<size_t>(Op::min) + 1;

inline constexpr std::array<size_t, kDataTypeCount> kElementSizes{1, 1, 2, 2, 4, 4,
                                                                  8, 8, 2, 2, 4, 8};

}  // namespace allfold::detail
