#include "reduction.h"

#include <allfold/custom.h>

#include <optional>
#include <variant>

#include "base/text.h"
#include "complex_views.h"
#include "failure.h"

namespace allfold::pytorch {
namespace {

using detail::refuse;

struct NamedOp : c10d::_SupplementBase {
  NamedOp(std::variant<Op, Reduction> named, bool pairs) : meaning(named), asComplex(pairs) {}

  std::variant<Op, Reduction> meaning;
  bool asComplex;
};

constexpr auto kTypes = std::to_array<std::pair<at::ScalarType, DataType>>({
    {at::kFloat, DataType::float32},
    {at::kBFloat16, DataType::bfloat16},
    {at::kHalf, DataType::float16},
    {at::kDouble, DataType::float64},
    {at::kChar, DataType::int8},
    {at::kByte, DataType::uint8},
    {at::kShort, DataType::int16},
    {at::kUInt16, DataType::uint16},
    {at::kInt, DataType::int32},
    {at::kUInt32, DataType::uint32},
    {at::kLong, DataType::int64},
    {at::kUInt64, DataType::uint64},
    {at::kFloat8_e4m3fn, DataType::float8_e4m3fn},
    {at::kFloat8_e5m2, DataType::float8_e5m2},
    {at::kComplexFloat, DataType::complex64},
    {at::kComplexDouble, DataType::complex128},
    {at::kBool, DataType::boolean},
});

constexpr auto kOps = std::to_array<std::pair<c10d::ReduceOp::RedOpType, Op>>({
    {c10d::ReduceOp::SUM, Op::sum},
    {c10d::ReduceOp::AVG, Op::avg},
    {c10d::ReduceOp::PRODUCT, Op::product},
    {c10d::ReduceOp::MIN, Op::min},
    {c10d::ReduceOp::MAX, Op::max},
    {c10d::ReduceOp::BAND, Op::bitAnd},
    {c10d::ReduceOp::BOR, Op::bitOr},
    {c10d::ReduceOp::BXOR, Op::bitXor},
});

std::optional<DataType> findType(at::ScalarType dtype) {
  for (const auto& [known, type] : kTypes) {
    if (known == dtype) {
      return type;
    }
  }
  return std::nullopt;
}

double factorOf(const c10d::ReduceOp& op) {
  const auto* premul = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  if (premul == nullptr) {
    refuse("PREMUL_SUM has no factor");
  }
  return premul->tensor_factor.defined() ? premul->tensor_factor.item<double>()
                                         : premul->double_factor;
}

Reduction resolve(const NamedOp& named, const at::Tensor& tensor) {
  at::ScalarType dtype = tensor.scalar_type();
  if (named.asComplex && !tensor.is_complex()) {
    if (dtype != at::kFloat && dtype != at::kDouble) {
      refuse("as_complex does not suit tensors of dtype ", dtype);
    }
    dtype = c10::toComplexType(dtype);
  } else if (isComplexViewedAsReal(tensor)) {
    refuse("torch passes this complex tensor as reals, so allfold.op() needs as_complex=True");
  }
  if (const Op* op = std::get_if<Op>(&named.meaning)) {
    return {typeOf(dtype), *op};
  }
  const auto& custom = std::get<Reduction>(named.meaning);
  if (const std::optional<DataType> type = custom.type(); type && type != findType(dtype)) {
    refuse("the reducer '", custom.name(), "' is for ", name(*type), ", not for dtype ", dtype);
  }
  return custom;
}

std::variant<Op, Reduction> findMeaning(std::string_view name) {
  std::string builtins;
  try {
    return parseOp(name);
  } catch (const Error& error) {
    builtins = error.what();
  }
  try {
    return findReducer(name);
  } catch (const Error& error) {
    refuse(reasonIn(builtins), "; and ", reasonIn(error.what()));
  }
}

}  // namespace

DataType typeOf(at::ScalarType dtype) {
  const std::optional<DataType> type = findType(dtype);
  if (!type) {
    refuse("tensors of dtype ", dtype, " cannot be reduced");
  }
  return *type;
}

c10d::ReduceOp namedOp(std::string_view name, bool asComplex) {
  if (!asComplex) {
    markComplexViews();
  }
  c10d::ReduceOp op(c10d::ReduceOp::UNUSED);  // Other backends refuse it.
  op.supplement_ = c10::make_intrusive<NamedOp>(findMeaning(name), asComplex);
  return op;
}

c10d::ReduceOp operationNamed(std::string_view name) {
  const std::variant<Op, Reduction> meaning = findMeaning(name);
  for (const auto& [kind, op] : kOps) {
    if (const Op* builtin = std::get_if<Op>(&meaning); builtin != nullptr && *builtin == op) {
      return kind;
    }
  }
  c10d::ReduceOp op(c10d::ReduceOp::UNUSED);
  op.supplement_ = c10::make_intrusive<NamedOp>(meaning, false);
  return op;
}

Reduction reductionOf(const c10d::ReduceOp& op, const at::Tensor& tensor) {
  for (const auto& [kind, builtin] : kOps) {
    if (kind == op.op_) {
      return {typeOf(tensor.scalar_type()), builtin};
    }
  }
  if (op.op_ == c10d::ReduceOp::PREMUL_SUM) {
    return {typeOf(tensor.scalar_type()), Op::scaledSum, factorOf(op)};
  }
  const auto* named = dynamic_cast<const NamedOp*>(op.supplement_.get());
  if (named == nullptr) {
    refuse("ReduceOp ", static_cast<int>(op.op_), " is not an operation");
  }
  return resolve(*named, tensor);
}

DataType typeToMove(const at::Tensor& tensor) {
  const DataType sameSize = tensor.itemsize() == 4   ? DataType::uint32
                            : tensor.itemsize() == 2 ? DataType::uint16
                                                     : DataType::uint8;
  return findType(tensor.scalar_type()).value_or(sameSize);
}

}  // namespace allfold::pytorch
