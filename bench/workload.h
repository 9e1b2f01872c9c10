// The data of one row, and its check.
#pragma once

#include <allfold/types.h>

#include <cstddef>

namespace bench {

struct Workload {
  allfold::Reduction reduction;
  size_t count;

  size_t bytes() const { return count * reduction.elementSize(); }
  std::string_view typeName() const {
    return reduction.type() ? name(*reduction.type()) : "custom";
  }

  /// The type of the numbers that an element is made of. A user's struct is filled with floats if
  /// its size allows.
  allfold::DataType partType() const;

  /// Whether it is a sum, product, max or min of real numbers.
  bool isClassic() const;

  /// Non-zero pseudo-random values, which any rank can compute for any other.
  void fill(void* buffer, int rank) const;

  /// Compares with a fold of all ranks' values: bit for bit if `exact`, and otherwise within the
  /// error of rounding at every step. The fold is scalar code here if isClassic(), or else
  /// allfold::fold.
  size_t countWrong(const void* result, int ranks, bool exact) const;
};

/// Calls `visit` with a value of the C++ type behind `type`, which is a real one.
template <typename Visit>
auto withType(allfold::DataType type, Visit visit) {
  using enum allfold::DataType;
  switch (type) {
    case int8:
      return visit(int8_t{});
    case uint8:
      return visit(uint8_t{});
    case int16:
      return visit(int16_t{});
    case uint16:
      return visit(uint16_t{});
    case int32:
      return visit(int32_t{});
    case uint32:
      return visit(uint32_t{});
    case int64:
      return visit(int64_t{});
    case uint64:
      return visit(uint64_t{});
    case float16:
      return visit(allfold::float16{});
    case bfloat16:
      return visit(allfold::bfloat16{});
    case float32:
      return visit(float{});
    case float8_e4m3fn:
      return visit(allfold::float8_e4m3fn{});
    case float8_e5m2:
      return visit(allfold::float8_e5m2{});
    default:
      break;
  }
  return visit(double{});
}

}  // namespace bench
