// Element types and operations, as run-time values.
#pragma once

#include <allfold/config.h>
#include <allfold/float8.h>
#include <allfold/half.h>

#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace allfold {

enum class DataType : uint8_t {
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  float8_e4m3fn,
  float8_e5m2,
  complex64,
  complex128,
  boolean,  ///< One byte. Any nonzero value is true, and results are 0 or 1.
};

/// The built-in operations. docs/numerics.md defines them, and says which types support which.
enum class Op : uint8_t {
  sum,
  product,
  max,
  min,
  /// The sum, in the accumulator's type, divided by the number of ranks. Integers round down.
  avg,
  scaledSum,  ///< The sum of each input times its rank's Reduction::factor().
  bitAnd,
  bitOr,
  bitXor,
  logicalAnd,
  logicalOr,
  logicalXor,
  maxAbs,  ///< The greatest absolute value.
  norm1,   ///< The sum of absolute values.
  norm2,   ///< The square root of the sum of squared absolute values.
};

inline constexpr size_t kDataTypeCount = static_cast<size_t>(DataType::boolean) + 1;
inline constexpr size_t kOpCount = static_cast<size_t>(Op::norm2) + 1;

/// Maps a C++ type to its DataType. To pass another library's type with the same bits,
/// specialise it with a `static constexpr DataType value`.
template <typename T>
struct DataTypeOf {};

template <std::integral T>
  requires(!std::same_as<T, bool> && sizeof(T) <= 8)
struct DataTypeOf<T> {
  static constexpr DataType value =
      sizeof(T) == 1   ? (std::is_signed_v<T> ? DataType::int8 : DataType::uint8)
      : sizeof(T) == 2 ? (std::is_signed_v<T> ? DataType::int16 : DataType::uint16)
      : sizeof(T) == 4 ? (std::is_signed_v<T> ? DataType::int32 : DataType::uint32)
                       : (std::is_signed_v<T> ? DataType::int64 : DataType::uint64);
};
template <>
struct DataTypeOf<float16> : std::integral_constant<DataType, DataType::float16> {};
template <>
struct DataTypeOf<bfloat16> : std::integral_constant<DataType, DataType::bfloat16> {};
template <>
struct DataTypeOf<float> : std::integral_constant<DataType, DataType::float32> {};
template <>
struct DataTypeOf<double> : std::integral_constant<DataType, DataType::float64> {};
template <>
struct DataTypeOf<float8_e4m3fn> : std::integral_constant<DataType, DataType::float8_e4m3fn> {};
template <>
struct DataTypeOf<float8_e5m2> : std::integral_constant<DataType, DataType::float8_e5m2> {};
template <>
struct DataTypeOf<std::complex<float>> : std::integral_constant<DataType, DataType::complex64> {};
template <>
struct DataTypeOf<std::complex<double>> : std::integral_constant<DataType, DataType::complex128> {};
template <>
struct DataTypeOf<bool> : std::integral_constant<DataType, DataType::boolean> {};

template <typename T>
concept Element = requires { DataTypeOf<T>::value; };

template <Element T>
inline constexpr DataType dataTypeOf = DataTypeOf<T>::value;

/// The size of one element in bytes. Throws for a value outside the enumeration.
ALLFOLD_API size_t sizeOf(DataType type);

ALLFOLD_API std::string_view name(DataType type) noexcept;
ALLFOLD_API std::string_view name(Op op) noexcept;

/// Read a name or a common alias (half, bf16, float, double, prod ...), ignoring case, spaces,
/// hyphens and underscores. An unknown name throws an error that lists the known ones.
ALLFOLD_API DataType parseDataType(std::string_view text);
ALLFOLD_API Op parseOp(std::string_view text);

/// Whether the operation has a meaning for the type. Using a pair that has none is an error.
ALLFOLD_API bool supports(DataType type, Op op);

/// Whether a custom reducer's combine(a, b) equals combine(b, a). If not, `a` always comes from the
/// lower ranks.
enum class Commutes : uint8_t { no, yes };

namespace detail {
struct Custom;
struct Reducer;
}  // namespace detail

/// How elements are combined: a built-in operation on a type, or a reducer from allfold/custom.h. A
/// Reduction is validated by the call that uses it, and not when it is constructed.
class ALLFOLD_API Reduction {
 public:
  /// Limits on a custom reducer's elements and accumulators, in bytes.
  static constexpr size_t kMaxElementSize = 4096;
  static constexpr size_t kMaxAlignment = 32;

  /// Only Op::scaledSum takes a factor. Each rank gives its own, which is rounded to the
  /// accumulator's type. The factor must be finite, and a whole number for integer types.
  constexpr Reduction(DataType type, Op op, double factor = 1)
      : type_(type), op_(op), factor_(factor) {}

  constexpr explicit Reduction(const detail::Custom& custom) : custom_(&custom) {}

  /// The name of the built-in operation, or the name that the custom reducer was registered with.
  std::string_view name() const;

  size_t elementSize() const;

  /// The element type. Empty for a custom reducer over a user-defined type.
  std::optional<DataType> type() const;

  /// Empty for a custom reducer.
  constexpr std::optional<Op> op() const {
    return custom_ == nullptr ? std::optional(op_) : std::nullopt;
  }

  constexpr double factor() const { return factor_; }

 private:
  friend struct detail::Reducer;

  DataType type_ = DataType::uint8;
  Op op_ = Op::sum;
  double factor_ = 1;
  const detail::Custom* custom_ = nullptr;
};

namespace detail {

/// Throws unless the reduction can run as a plain function of two operands, which is how Gloo's and
/// MPI's own algorithms call it. If `reorders` is set, the reduction must also commute. Returns the
/// custom reducer, or null for a built-in operation.
ALLFOLD_API const Custom* requirePairwise(const Reduction& reduction, bool reorders);

}  // namespace detail
}  // namespace allfold
