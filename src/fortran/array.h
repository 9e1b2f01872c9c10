// A Fortran scalar or array, as its descriptor tells of it.
#pragma once

#include <allfold/c.h>

#include <ISO_Fortran_binding.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <span>

namespace allfold::fortran {

/// The module's arrays are CONTIGUOUS, so the compiler has made them so.
struct Array {
  Array(const CFI_cdesc_t& descriptor)
      : data(descriptor.base_addr), elementSize(descriptor.elem_len), code(descriptor.type) {
    // gfortran leaves the extent of a(5:2) negative, and marks an assumed size with a last of -1.
    const std::span dimensions(descriptor.dim, descriptor.rank);
    for (const CFI_dim_t& dimension : dimensions) {
      count *= static_cast<size_t>(std::max<CFI_index_t>(dimension.extent, 0));
    }
    hasSize = dimensions.empty() || dimensions.back().extent != -1;
  }

  bool hasTypeOf(const Array& other) const {
    return code == other.code && elementSize == other.elementSize;
  }

  bool isInteger() const {
    return code == CFI_type_int8_t || code == CFI_type_int16_t || code == CFI_type_int32_t ||
           code == CFI_type_int64_t;
  }

  /// A LOGICAL is the integer of its size. Nothing for a type that allfold has no arithmetic for.
  std::optional<allfold_type> type() const {
    if (isInteger() || ((code & CFI_type_mask) == CFI_type_Logical && elementSize <= 8)) {
      return ALLFOLD_INT8 + 2 * std::countr_zero(elementSize);
    }
    switch (code) {
      case CFI_type_float:
        return ALLFOLD_FLOAT32;
      case CFI_type_double:
        return ALLFOLD_FLOAT64;
      case CFI_type_float_Complex:
        return ALLFOLD_COMPLEX64;
      case CFI_type_double_Complex:
        return ALLFOLD_COMPLEX128;
      default:
        return std::nullopt;
    }
  }

  void* data;
  size_t elementSize;
  CFI_type_t code;
  size_t count = 1;
  bool hasSize = true;  // One of assumed size has none.
};

}  // namespace allfold::fortran
