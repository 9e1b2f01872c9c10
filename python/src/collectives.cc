#include "collectives.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "base/text.h"
#include "comm/adapter.h"
#include "reduction.h"

namespace allfold::pytorch {

void TensorCollectives::refuseOnAllRanks(detail::Collective collective, const std::string& reason) {
  detail::Adapter::run(communicator_, {.collective = collective, .localError = reason.c_str()});
  detail::refuse(reason);  // Not reached: a local error throws on every rank.
}

TensorCollectives::Range TensorCollectives::compare(Topic topic, int64_t value) {
  std::array values{value, -value};
  // The number of buffers is part of a call's signature, so empty buffers encode the topic.
  std::vector<Buffer> buffers(2 + static_cast<size_t>(topic));
  buffers.front() = {values.data(), values.data(), values.size()};
  communicator_.allreduce(buffers, {DataType::int64, Op::min});
  return {values[0], -values[1]};
}

// Checks that all ranks coalesce the same number of tensors. Each tensor is a call of its own, so a
// rank with fewer would match its next call with the others' remaining tensors.
void TensorCollectives::agreeOnParts(const Tensors& inputs) {
  if (inputs.size() == 1) {
    return;  // If another rank has more, its compare() meets this rank's call and mismatches.
  }
  if (const Range parts = compare(Topic::parts, std::ssize(inputs)); parts.least < parts.greatest) {
    throw Error(ErrorCode::mismatch,
                detail::concat("ranks disagree on the number of coalesced tensors: one has ",
                               parts.least, ", another has ", parts.greatest));
  }
}

// Returns the input, or a copy if it overlaps the output in a way that allfold does not allow. The
// gloo backend allows any overlap. allfold allows only the in-place form, in which the smaller
// tensor is this rank's block of the larger.
at::Tensor TensorCollectives::apartFrom(const at::Tensor& input, const at::Tensor& output) const {
  if (!input.is_alias_of(output)) {
    return input;
  }
  if (input.is_contiguous() && output.is_contiguous()) {
    const auto& [block, whole] =
        input.numel() < output.numel() ? std::tie(input, output) : std::tie(output, input);
    const int64_t offset = block.storage_offset() - whole.storage_offset();
    const int64_t own = block.numel() < whole.numel() ? communicator_.rank() * block.numel() : 0;
    if (offset == own || offset >= whole.numel() || offset <= -block.numel()) {
      return input;
    }
  }
  return input.clone(at::MemoryFormat::Contiguous);
}

void TensorCollectives::allreduce(const at::Tensor& tensor, const c10d::ReduceOp& op) {
  const Reduction reduction = reductionOf(op, tensor);
  const Operand data = operand(tensor, reduction.elementSize());
  if (data.isContiguous()) {
    device_.allreduce(data.data(), data.data(), data.count(), reduction);
  } else {
    device_.allreduce(data.view(), data.view(), reduction);
  }
  data.writeBack();
}

void TensorCollectives::allreduceInto(const at::Tensor& output, const at::Tensor& input,
                                      const c10d::ReduceOp& op) {
  const Reduction reduction = reductionOf(op, input);
  const Operand in = operand(input, reduction.elementSize());
  const Operand out = operand(output, reduction.elementSize());
  if (in.isContiguous()) {
    device_.allreduce(in.data(), out.data(), in.count(), reduction);
  } else {
    device_.allreduce(in.view(), out.view(), reduction);
  }
  out.writeBack();
}

void TensorCollectives::averageCompressed(const at::Tensor& tensor, Compression compression,
                                          const std::optional<at::Tensor>& residual) {
  const detail::CompressionScope scope(
      communicator_,
      {compression, residual ? static_cast<std::byte*>(residual->data_ptr()) : nullptr});
  allreduce(tensor, c10d::ReduceOp::AVG);
}

void TensorCollectives::allreduceCoalesced(const Tensors& tensors, const c10d::ReduceOp& op) {
  const Reduction reduction = reductionOf(op, tensors.front());
  // As with the gloo backend, tensors may share memory: each is reduced from its old values.
  const auto form = anyOverlap(tensors) ? Operand::Form::copy : Operand::Form::contiguous;
  std::vector<Operand> operands;
  std::vector<Buffer> buffers;
  operands.reserve(tensors.size());
  buffers.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    const Operand& data = operands.emplace_back(operand(tensor, reduction.elementSize(), form));
    buffers.push_back({data.data(), data.data(), data.count()});
  }
  device_.allreduce(buffers, reduction);
  std::ranges::for_each(operands, &Operand::writeBack);
}

void TensorCollectives::reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, Root root) {
  const Reduction reduction = reductionOf(op, tensor);
  const Operand data = operand(tensor, reduction.elementSize());
  device_.reduce(data.view(), data.view(), reduction, static_cast<int>(root.rank));
  if (root.rank == communicator_.rank()) {
    data.writeBack();
  }
}

void TensorCollectives::reduceScatter(const at::Tensor& output, const at::Tensor& input,
                                      const c10d::ReduceOp& op) {
  const Reduction reduction = reductionOf(op, input);
  const Operand in = operand(apartFrom(input, output), reduction.elementSize());
  const Operand out = operand(output, reduction.elementSize());
  device_.reduceScatter(in.view(), out.view(), reduction);
  out.writeBack();
}

void TensorCollectives::reduceScatterList(const at::Tensor& output, const Tensors& inputs,
                                          const c10d::ReduceOp& op) {
  const Reduction reduction = reductionOf(op, output);
  std::vector<size_t> counts;
  int64_t total = 0;
  for (const at::Tensor& input : inputs) {
    counts.push_back(input.nbytes() / reduction.elementSize());
    total += input.numel();
  }
  // Unequal blocks need host memory.
  const bool even = std::ranges::count(counts, counts.front()) == std::ssize(counts);
  const at::Tensor packed =
      at::empty({total}, output.options().device(even ? output.device() : at::kCPU));
  for (int64_t start = 0; const at::Tensor& input : inputs) {
    packed.narrow(0, start, input.numel()).view(input.sizes()).copy_(input);
    start += input.numel();
  }
  if (even) {
    reduceScatter(output, packed, op);
    return;
  }
  const Operand out(output, reduction.elementSize(), at::kCPU, Operand::Form::contiguous);
  communicator_.reduceScatterv(packed.const_data_ptr(), out.data(), counts, reduction);
  out.writeBack();
}

void TensorCollectives::reduceScatterCoalesced(const Tensors& outputs, const Tensors& inputs,
                                               const c10d::ReduceOp& op) {
  agreeOnParts(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    reduceScatter(outputs[i], inputs[i], op);
  }
}

at::Tensor TensorCollectives::allocate(int64_t count, at::ScalarType dtype) {
  size_t bytes = 0;
  if (count < 0 || __builtin_mul_overflow(count, c10::elementSize(dtype), &bytes)) {
    refuseOnAllRanks(detail::Collective::allocate,
                     detail::concat("cannot allocate ", count, " elements"));
  }
  const SharedBuffer buffer = communicator_.allocate(bytes);
  if (bytes == 0) {
    return at::empty({0}, dtype);
  }
  return at::from_blob(buffer.data(), {count}, [buffer](void*) {}, at::TensorOptions(dtype));
}

}  // namespace allfold::pytorch
