// The collectives that only move elements.
#include <ATen/ops/empty.h>

#include <algorithm>

#include "call/pattern.h"
#include "collectives.h"
#include "comm/adapter.h"
#include "operand_list.h"
#include "reduction.h"

namespace allfold::pytorch {
namespace {

using detail::Collective;

std::vector<size_t> countsOfRows(const at::Tensor& tensor, const Rows& rows, size_t elementSize,
                                 int ranks) {
  const size_t count = tensor.nbytes() / elementSize;
  std::vector<size_t> counts(ranks, count / ranks);
  if (count > 0) {
    std::ranges::transform(rows, counts.begin(),
                           [&](int64_t share) { return count / tensor.size(0) * share; });
  }
  return counts;
}

/// Whether the outputs overlap each other or an input, other than this rank's block being in place.
bool overwritesAny(at::TensorList outputs, at::TensorList inputs, size_t rank) {
  c10::SmallVector<at::Tensor, 8> all(outputs.begin(), outputs.end());
  const size_t ownInput = inputs.size() > 1 ? rank : 0;
  for (size_t index = 0; index < inputs.size() && !outputs.empty(); ++index) {
    const at::Tensor& ownOutput = outputs[outputs.size() > 1 ? rank : 0];
    if (index != ownInput || inputs[index].const_data_ptr() != ownOutput.const_data_ptr()) {
      all.push_back(inputs[index]);
    }
  }
  return anyOverlap(all);
}

}  // namespace

void TensorCollectives::broadcast(const at::Tensor& tensor, Root root) {
  const DataType type = typeToMove(tensor);
  const bool sends = root.rank == communicator_.rank();
  // The root's tensor may be expanded, with a stride of 0. Such a view is not a valid output, so it
  // is copied.
  const bool repeats = sends && std::ranges::count(tensor.strides(), 0) > 0;
  const Operand data =
      operand(tensor, sizeOf(type), repeats ? Operand::Form::contiguous : Operand::Form::strided);
  device_.broadcast(data.view(), type, static_cast<int>(root.rank));
  if (!sends) {
    data.writeBack();
  }
}

void TensorCollectives::allgather(const at::Tensor& output, const at::Tensor& input) {
  const DataType type = typeToMove(input);
  const Operand in = operand(apartFrom(input, output), sizeOf(type));
  const Operand out = operand(output, sizeOf(type));
  device_.allgather(in.view(), out.view(), type);
  out.writeBack();
}

void TensorCollectives::allgatherList(const Tensors& outputs, const at::Tensor& input) {
  const auto differs = [&](const at::Tensor& output) { return output.numel() != input.numel(); };
  if (input.is_cpu() || std::ranges::any_of(outputs, differs)) {
    exchange(Collective::allgather, outputs, input);
    return;
  }
  const at::Tensor blocks = at::empty({communicator_.size(), input.numel()}, input.options());
  allgather(blocks, input);
  for (int64_t rank = 0; const at::Tensor& output : outputs) {
    output.copy_(blocks[rank++].view(output.sizes()));
  }
}

void TensorCollectives::allgatherCoalesced(const Tensors& outputs, const Tensors& inputs) {
  agreeOnParts(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    allgather(outputs[i], inputs[i]);
  }
}

void TensorCollectives::gather(const at::Tensor& output, const at::Tensor& input, Root root) {
  const DataType type = typeToMove(input);
  const bool gets = root.rank == communicator_.rank();
  const Operand in = operand(gets ? apartFrom(input, output) : input, sizeOf(type));
  const Operand out = gets ? operand(output, sizeOf(type)) : in;
  device_.gather(in.view(), out.view(), type, static_cast<int>(root.rank));
  if (gets) {
    out.writeBack();
  }
}

void TensorCollectives::gatherList(const std::vector<Tensors>& outputs, const at::Tensor& input,
                                   Root root) {
  exchange(Collective::gather, firstOf(outputs), input, root);
}

void TensorCollectives::scatterList(const at::Tensor& output, const std::vector<Tensors>& inputs,
                                    Root root) {
  exchange(Collective::scatter, output, firstOf(inputs), root);
}

void TensorCollectives::alltoall(const at::Tensor& output, const at::Tensor& input,
                                 const Rows& outputRows, const Rows& inputRows) {
  const DataType type = typeToMove(input);
  const size_t size = sizeOf(type);
  // On the CPU even equal blocks use alltoallv, which compares the counts, because another rank may
  // have given split sizes.
  if (!input.is_cpu() && inputRows.empty() && outputRows.empty()) {
    const Operand in = operand(apartFrom(input, output), size);
    const Operand out = operand(output, size);
    device_.alltoall(in.view(), out.view(), type);
    out.writeBack();
    return;
  }
  // Unequal blocks need host memory.
  const auto form = anyOverlap({input, output}) ? Operand::Form::copy : Operand::Form::contiguous;
  const Operand in(input, size, at::kCPU, form);
  const Operand out(output, size, at::kCPU, Operand::Form::contiguous);
  communicator_.alltoallv(in.data(), out.data(),
                          countsOfRows(input, inputRows, size, communicator_.size()),
                          countsOfRows(output, outputRows, size, communicator_.size()), type);
  out.writeBack();
}

void TensorCollectives::alltoallList(const Tensors& outputs, const Tensors& inputs) {
  exchange(Collective::alltoallv, outputs, inputs);
}

// Runs a collective on lists of tensors. Each list has a tensor for every rank, or one tensor for
// this rank, or is empty if this rank has no such buffer.
void TensorCollectives::exchange(Collective collective, at::TensorList outputs,
                                 at::TensorList inputs, Root root) {
  const DataType type = typeToMove(inputs.empty() ? outputs.front() : inputs.front());
  const bool overwrites = overwritesAny(outputs, inputs, communicator_.rank());
  const OperandList in(inputs, sizeOf(type), Operand::Form::contiguous);
  const OperandList out(outputs, sizeOf(type),
                        overwrites ? Operand::Form::copy : Operand::Form::contiguous);
  detail::Arguments arguments{.collective = collective,
                              .in = in.data(),
                              .out = out.data(),
                              .reduction = {type, Op::sum},
                              .root = static_cast<int>(root.rank)};
  detail::Counts counts;
  if (inputs.empty() || outputs.empty()) {
    arguments.count = (inputs.empty() ? out : in).counts().front();
  } else {
    arguments.counts = &counts;
    if (detail::patternOf(collective).scatters()) {
      counts.in = in.counts();
      counts.inStarts = in.starts();
    }
    if (detail::patternOf(collective).gathers()) {
      counts.out = out.counts();
      counts.outStarts = out.starts();
    }
  }
  detail::Adapter::run(communicator_, arguments);
  out.writeBack();
}

}  // namespace allfold::pytorch
