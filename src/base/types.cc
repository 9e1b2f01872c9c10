#include "base/types.h"

#include <algorithm>

#include "base/text.h"

namespace allfold {
namespace {

using detail::Named;

constexpr auto kDataTypes = std::to_array<Named<DataType>>({
    {"int8", DataType::int8},
    {"uint8", DataType::uint8},
    {"int16", DataType::int16},
    {"uint16", DataType::uint16},
    {"int32", DataType::int32},
    {"uint32", DataType::uint32},
    {"int64", DataType::int64},
    {"uint64", DataType::uint64},
    {"float16", DataType::float16},
    {"bfloat16", DataType::bfloat16},
    {"float32", DataType::float32},
    {"float64", DataType::float64},
    {"float8_e4m3fn", DataType::float8_e4m3fn},
    {"float8_e5m2", DataType::float8_e5m2},
    {"complex64", DataType::complex64},
    {"complex128", DataType::complex128},
    {"bool", DataType::boolean},
    {"char", DataType::int8},
    {"byte", DataType::uint8},
    {"short", DataType::int16},
    {"int", DataType::int32},
    {"long", DataType::int64},
    {"half", DataType::float16},
    {"fp16", DataType::float16},
    {"f16", DataType::float16},
    {"bf16", DataType::bfloat16},
    {"bfloat", DataType::bfloat16},
    {"float", DataType::float32},
    {"fp32", DataType::float32},
    {"f32", DataType::float32},
    {"double", DataType::float64},
    {"fp64", DataType::float64},
    {"f64", DataType::float64},
    {"float8_e4m3", DataType::float8_e4m3fn},
    {"f8e4m3", DataType::float8_e4m3fn},
    {"fp8_e4m3", DataType::float8_e4m3fn},
    {"e4m3fn", DataType::float8_e4m3fn},
    {"e4m3", DataType::float8_e4m3fn},
    {"f8e5m2", DataType::float8_e5m2},
    {"fp8_e5m2", DataType::float8_e5m2},
    {"e5m2", DataType::float8_e5m2},
    {"cfloat", DataType::complex64},
    {"cdouble", DataType::complex128},
    {"boolean", DataType::boolean},
});

constexpr auto kOps = std::to_array<Named<Op>>({
    {"sum", Op::sum},
    {"product", Op::product},
    {"max", Op::max},
    {"min", Op::min},
    {"avg", Op::avg},
    {"scaled-sum", Op::scaledSum},
    {"bit-and", Op::bitAnd},
    {"bit-or", Op::bitOr},
    {"bit-xor", Op::bitXor},
    {"logical-and", Op::logicalAnd},
    {"logical-or", Op::logicalOr},
    {"logical-xor", Op::logicalXor},
    {"max-abs", Op::maxAbs},
    {"norm1", Op::norm1},
    {"norm2", Op::norm2},
    {"add", Op::sum},
    {"prod", Op::product},
    {"maximum", Op::max},
    {"minimum", Op::min},
    {"average", Op::avg},
    {"mean", Op::avg},
    {"premul-sum", Op::scaledSum},
    {"mulsum", Op::scaledSum},
    {"band", Op::bitAnd},
    {"bor", Op::bitOr},
    {"bxor", Op::bitXor},
    {"land", Op::logicalAnd},
    {"lor", Op::logicalOr},
    {"lxor", Op::logicalXor},
    {"amax", Op::maxAbs},
});

}  // namespace

bool detail::isOpName(std::string_view text) {
  return std::ranges::any_of(
      kOps, [&](const Named<Op>& op) { return normalize(op.name) == normalize(text); });
}

size_t sizeOf(DataType type) {
  const auto index = static_cast<size_t>(type);
  if (index >= kDataTypeCount) {
    detail::refuse(index, " is not a DataType");
  }
  return detail::kElementSizes[index];
}

std::string_view name(DataType type) noexcept {
  return nameIn(kDataTypes, type);
}
std::string_view name(Op op) noexcept {
  return nameIn(kOps, op);
}

DataType parseDataType(std::string_view text) {
  return parseName(kDataTypes, text, "the type");
}
Op parseOp(std::string_view text) {
  return parseName(kOps, text, "the operation");
}

}  // namespace allfold
