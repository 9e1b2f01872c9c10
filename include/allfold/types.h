// Element types and operations, as run-time values.
#pragma once

#include <allfold/config.h>
#include <allfold/half.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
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
};

enum class Op : uint8_t { sum, product, max, min };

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

/// How elements are combined, for calls that take untyped pointers. The call checks it.
class Reduction {
 public:
  /// out[i] = a[i] op b[i] for i below count; `a` comes from the lower ranks. `out` may be `a`.
  using Function = std::function<void(void* out, const void* a, const void* b, size_t count)>;

  static constexpr size_t kMaxElementSize = 4096;

  constexpr Reduction(DataType type, Op op) : type_(type), op_(op) {}

  /// The caller's own function, which must outlive every call that uses it.
  constexpr Reduction(size_t elementSize, const Function* function)
      : custom_(true), elementSize_(elementSize), function_(function) {}

  constexpr bool isCustom() const { return custom_; }

  /// Meaningful for a built-in reduction.
  constexpr DataType type() const { return type_; }
  constexpr Op op() const { return op_; }

  /// Meaningful for a custom reduction.
  constexpr size_t elementSize() const { return elementSize_; }
  constexpr const Function* function() const { return function_; }

 private:
  DataType type_ = DataType::uint8;
  Op op_ = Op::sum;
  bool custom_ = false;
  size_t elementSize_ = 0;
  const Function* function_ = nullptr;
};

}  // namespace allfold
