#include "exact.h"

#include <allfold/exact.h>

#include <torch/csrc/autograd/python_variable.h>

#include "base/text.h"

namespace allfold::pytorch {
namespace {

constexpr int64_t kConvertedAtOnce = 16'384;

// Decodes float4_e2m1fn_x2 by table, since torch cannot convert it. Each byte holds two values.
void addFloat4Pairs(ExactSum& sum, const at::Tensor& bytes) {
  constexpr std::array kValues{0.0F,  0.5F,  1.0F,  1.5F,  2.0F,  3.0F,  4.0F,  6.0F,
                               -0.0F, -0.5F, -1.0F, -1.5F, -2.0F, -3.0F, -4.0F, -6.0F};
  std::vector<float> values;
  for (const uint8_t pair : std::span(bytes.const_data_ptr<uint8_t>(), bytes.numel())) {
    values.insert(values.end(), {kValues[pair & 15], kValues[pair >> 4]});
  }
  sum.add(values.data(), values.size());
}

ExactSum localSumOf(const at::Tensor& tensor) {
  const at::ScalarType dtype = tensor.scalar_type();
  const bool isFloat4 = std::string_view(c10::toString(dtype)) == "Float4_e2m1fn_x2";
  const at::Tensor flat =
      (isFloat4 ? tensor.view(at::kByte) : tensor).cpu().resolve_neg().contiguous().view(-1);
  ExactSum sum;
  if (dtype == at::kDouble) {
    sum.add(flat.const_data_ptr<double>(), flat.numel());
    return sum;
  }
  const int64_t step = dtype == at::kFloat ? flat.numel() : kConvertedAtOnce;
  for (int64_t first = 0; first < flat.numel(); first += step) {
    const at::Tensor part = flat.slice(0, first, first + step);
    isFloat4 ? addFloat4Pairs(sum, part)
             : sum.add(part.to(at::kFloat).const_data_ptr<float>(), part.numel());
  }
  return sum;
}

}  // namespace

double exactSumOf(Backend& backend, const py::handle& argument) {
  const at::Tensor tensor =
      THPVariable_Check(argument.ptr()) ? THPVariable_Unpack(argument.ptr()) : at::Tensor();
  const py::gil_scoped_release released;
  ExactSum sum;
  backend.run(
      detail::Collective::allreduce, {.bytes = bytesOf(tensor), .name = "exact_sum"},
      [&](const ArgumentChecks& /*checks*/) {
        if (!tensor.defined() || !tensor.is_floating_point()) {
          detail::refuse("exact_sum takes a tensor of a real floating dtype");
        }
        ArgumentChecks::holdsValues(tensor);
      },
      [&](TensorCollectives& all) {
        sum = localSumOf(tensor);
        all.communicator().allreduce(&sum, &sum, 1, ExactSum::reduction());
      });
  return sum.round();
}

}  // namespace allfold::pytorch
