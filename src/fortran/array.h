// A Fortran scalar or array, read from its C descriptor.
#pragma once

#include <allfold/c.h>

#include <ISO_Fortran_binding.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

namespace allfold::fortran {

struct Array {
  Array(const CFI_cdesc_t& descriptor)
      : data(descriptor.base_addr),
        elementSize(descriptor.elem_len),
        code(descriptor.type),
        dimensions(descriptor.dim, descriptor.rank) {
    // gfortran leaves the extent of an empty section such as a(5:2) negative. An assumed-size array
    // has a last extent of -1.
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

  bool isLogical() const { return (code & CFI_type_mask) == CFI_type_Logical; }

  /// Whether the elements are contiguous. They are not in a strided section, or in a component of
  /// an array such as a%x.
  bool isPacked() const {
    auto stride = static_cast<CFI_index_t>(elementSize);
    for (const CFI_dim_t& dimension : dimensions) {
      if (count > 0 && dimension.extent > 1 && dimension.sm != stride) {
        return false;
      }
      stride *= dimension.extent;
    }
    return true;
  }

  /// The address of element `index`, counted in Fortran's column-major order.
  std::byte* addressOf(size_t index) const {
    CFI_index_t offset = 0;
    for (const CFI_dim_t& dimension : dimensions) {
      const auto extent = static_cast<size_t>(dimension.extent);
      offset += static_cast<CFI_index_t>(index % extent) * dimension.sm;
      index /= extent;
    }
    return static_cast<std::byte*>(data) + offset;
  }

  /// The elements' type, or nothing if allfold has no arithmetic for it. A LOGICAL counts as the
  /// integer of its size.
  std::optional<allfold_type> type() const {
    if (isInteger() || (isLogical() && elementSize <= 8)) {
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
  std::span<const CFI_dim_t> dimensions;
  size_t count = 1;
  bool hasSize = true;  // False for an assumed-size array.
};

/// An array's elements in contiguous memory: the array itself if it is contiguous, and otherwise a
/// copy.
class Packed {
 public:
  explicit Packed(const Array& array)
      : array_(array), copy_(array.isPacked() ? 0 : array.count * array.elementSize) {
    for (size_t index = 0; !copy_.empty() && index < array.count; ++index) {
      std::memcpy(&copy_[index * array.elementSize], array.addressOf(index), array.elementSize);
    }
  }

  void* data() { return copy_.empty() ? array_.data : copy_.data(); }

  /// Writes the copy, if any, back to the array. Call it for an output, once the collective has
  /// succeeded.
  void writeBack() const {
    for (size_t index = 0; !copy_.empty() && index < array_.count; ++index) {
      std::memcpy(array_.addressOf(index), &copy_[index * array_.elementSize], array_.elementSize);
    }
  }

 private:
  const Array& array_;
  std::vector<std::byte> copy_;
};

}  // namespace allfold::fortran
