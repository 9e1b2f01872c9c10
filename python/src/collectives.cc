#include "collectives.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "base/text.h"
#include "comm/adapter.h"
#include "failure.h"
#include "reduction.h"

namespace allfold::pytorch {
namespace {

using detail::Collective;
using detail::refuse;

void checkAlike(const at::Tensor& a, const at::Tensor& b) {
  if (a.scalar_type() != b.scalar_type()) {
    refuse("the tensors differ in dtype: ", a.scalar_type(), " and ", b.scalar_type());
  }
  if (a.device() != b.device()) {
    refuse("the tensors differ in device: ", a.device(), " and ", b.device());
  }
}

void checkBlocks(const at::Tensor& whole, const at::Tensor& block, int ranks) {
  checkAlike(whole, block);
  if (whole.numel() != block.numel() * ranks) {
    refuse("one tensor has ", block.numel(), " elements, so on ", ranks, " ranks the other needs ",
           block.numel() * ranks, ", not ", whole.numel());
  }
}

bool allHave(const Tensors& tensors, int64_t count) {
  return std::ranges::all_of(tensors, [&](const at::Tensor& t) { return t.numel() == count; });
}

// For an output that is written through a copy, which torch would refuse only after the call.
void checkWritable(const at::Tensor& output) {
  if (output.layout() == at::kStrided && !output.is_nested() && output.numel() > 0 &&
      at::has_internal_overlap(output) == at::MemOverlap::Yes) {
    refuse("the output's elements overlap each other");
  }
}

// The others are copied in any case.
bool contiguousOnesOverlap(const Tensors& tensors) {
  std::vector<std::pair<uintptr_t, uintptr_t>> extents;
  extents.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.is_nested() && tensor.is_contiguous() && tensor.numel() > 0 &&
        tensor.storage().nbytes() > 0) {
      const auto begin = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
      extents.emplace_back(begin, begin + tensor.nbytes());
    }
  }
  std::ranges::sort(extents);
  return std::ranges::adjacent_find(extents, [](const auto& first, const auto& second) {
           return second.first < first.second;
         }) != extents.end();
}

at::Tensor blocksLike(const at::Tensor& block, int ranks) {
  return at::empty({ranks, block.numel()}, block.options());
}

}  // namespace

template <typename Prepare>
auto TensorCollectives::orObject(Collective collective, Prepare prepare) {
  std::string reason;
  try {
    return prepare();
  } catch (const Error& error) {
    reason = reasonIn(error.what());
  } catch (const c10::Error& error) {
    if (isOutOfMemory(error)) {
      throw;  // No fault of the arguments.
    }
    reason = error.what_without_backtrace();
  }
  refuseOnAllRanks(collective, reason);
}

void TensorCollectives::refuseOnAllRanks(Collective collective, const std::string& reason) {
  detail::Adapter::run(communicator_, {.collective = collective, .localError = reason.c_str()});
  refuse(reason);  // Not reached: a local error throws on every rank.
}

TensorCollectives::Range TensorCollectives::compare(Topic topic, int64_t value) {
  std::array values{value, -value};
  // The number of empty buffers is part of the signature.
  std::vector<Buffer> buffers(2 + static_cast<size_t>(topic));
  buffers.front() = {values.data(), values.data(), values.size()};
  communicator_.allreduce(buffers, {DataType::int64, Op::min});
  return {values[0], -values[1]};
}

Operand TensorCollectives::operand(const at::Tensor& tensor, const Reduction& reduction,
                                   Operand::Form form) const {
  if (tensor.device() != placement_.tensorDevice()) {
    refuse("the tensors differ in device: ", placement_.tensorDevice(), " and ", tensor.device());
  }
  return {tensor, reduction, placement_.workingDevice(), form};
}

// Each part is a call of its own, so a rank with fewer would lend its next call to the others.
void TensorCollectives::checkParts(Collective collective, const Tensors& outputs,
                                   const Tensors& inputs) {
  orObject(collective, [&] {
    if (outputs.size() != inputs.size()) {
      refuse("there are ", outputs.size(), " outputs for ", inputs.size(), " inputs");
    }
  });
  if (inputs.size() == 1) {
    return;  // If another rank has more, this rank's one part meets its comparison.
  }
  if (const Range parts = compare(Topic::parts, std::ssize(inputs)); parts.least < parts.greatest) {
    throw Error(ErrorCode::mismatch,
                detail::concat("ranks disagree on the number of coalesced tensors: one has ",
                               parts.least, ", another has ", parts.greatest));
  }
}

void TensorCollectives::checkOnePerRank(const Tensors& list, const at::Tensor& like) const {
  if (std::cmp_not_equal(list.size(), communicator_.size())) {
    refuse("the list has ", list.size(), " tensors for ", communicator_.size(), " ranks");
  }
  for (const at::Tensor& tensor : list) {
    checkAlike(tensor, like);
  }
}

int TensorCollectives::checkedRoot(Root root) const {
  if (root.rank < 0 || root.rank >= communicator_.size()) {
    refuse("the root is ", root.rank, "; it must be 0 to ", communicator_.size() - 1);
  }
  if (root.tensor != 0) {
    refuse("rootTensor is ", root.tensor, "; with one tensor it must be 0");
  }
  return static_cast<int>(root.rank);
}

// The gloo backend lets the two overlap in any way. allfold lets the smaller be this rank's block.
at::Tensor TensorCollectives::apartFrom(const at::Tensor& input, const at::Tensor& output) const {
  if (!input.is_alias_of(output)) {
    return input;
  }
  if (input.is_contiguous() && output.is_contiguous()) {
    const auto& [block, whole] =
        input.numel() < output.numel() ? std::tie(input, output) : std::tie(output, input);
    const int64_t offset = block.storage_offset() - whole.storage_offset();
    if (offset == communicator_.rank() * block.numel() || offset >= whole.numel() ||
        offset <= -block.numel()) {
      return input;
    }
  }
  return input.clone(at::MemoryFormat::Contiguous);
}

void TensorCollectives::allreduce(const at::Tensor& tensor, const c10d::ReduceOp& op) {
  const auto [reduction, data] = orObject(Collective::allreduce, [&] {
    const Reduction chosen = reductionOf(op, tensor);
    return std::pair(chosen, operand(tensor, chosen));
  });
  if (data.isContiguous()) {
    device_.allreduce(data.data(), data.data(), data.count(), reduction);
  } else {
    device_.allreduce(data.view(), data.view(), reduction);
  }
  data.writeBack();
}

void TensorCollectives::allreduceCoalesced(const Tensors& tensors, const c10d::ReduceOp& op) {
  std::vector<Operand> operands;
  std::vector<Buffer> buffers;
  const Reduction reduction = orObject(Collective::fusedAllreduce, [&] {
    if (tensors.empty()) {
      refuse("the list of tensors is empty");
    }
    const Reduction chosen = reductionOf(op, tensors.front());
    // As with the gloo backend, tensors may share memory: each is reduced from its old values.
    const auto form =
        contiguousOnesOverlap(tensors) ? Operand::Form::copy : Operand::Form::contiguous;
    operands.reserve(tensors.size());
    buffers.reserve(tensors.size());
    for (const at::Tensor& tensor : tensors) {
      checkAlike(tensors.front(), tensor);
      checkWritable(tensor);
      const Operand& data = operands.emplace_back(operand(tensor, chosen, form));
      buffers.push_back({data.data(), data.data(), data.count()});
    }
    return chosen;
  });
  device_.allreduce(buffers, reduction);
  std::ranges::for_each(operands, &Operand::writeBack);
}

void TensorCollectives::reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, Root root) {
  const auto [reduction, data, rank] = orObject(Collective::reduce, [&] {
    const Reduction chosen = reductionOf(op, tensor);
    return std::tuple(chosen, operand(tensor, chosen), checkedRoot(root));
  });
  device_.reduce(data.view(), data.view(), reduction, rank);
  if (rank == communicator_.rank()) {
    data.writeBack();
  }
}

void TensorCollectives::broadcast(const at::Tensor& tensor, Root root) {
  const DataType type = typeToMove(tensor);
  const bool sends = root.rank == communicator_.rank();
  const auto [data, rank] = orObject(Collective::broadcast, [&] {
    // The root's tensor may be an expanded one, which is no valid output.
    const bool repeats = sends && std::ranges::count(tensor.strides(), 0) > 0;
    return std::pair(operand(tensor, {type, Op::sum},
                             repeats ? Operand::Form::contiguous : Operand::Form::strided),
                     checkedRoot(root));
  });
  device_.broadcast(data.view(), type, rank);
  if (!sends) {
    data.writeBack();
  }
}

void TensorCollectives::allgather(const at::Tensor& output, const at::Tensor& input) {
  const DataType type = typeToMove(input);
  const auto [in, out] = orObject(Collective::allgather, [&] {
    checkBlocks(output, input, communicator_.size());
    return std::pair(operand(apartFrom(input, output), {type, Op::sum}),
                     operand(output, {type, Op::sum}));
  });
  device_.allgather(in.view(), out.view(), type);
  out.writeBack();
}

void TensorCollectives::allgatherList(const Tensors& outputs, const at::Tensor& input) {
  const at::Tensor blocks = orObject(Collective::allgather, [&] {
    checkOnePerRank(outputs, input);
    if (!allHave(outputs, input.numel())) {
      refuse("each output must have the input's ", input.numel(), " elements");
    }
    std::ranges::for_each(outputs, checkWritable);
    return blocksLike(input, communicator_.size());
  });
  allgather(blocks, input);
  for (int64_t rank = 0; const at::Tensor& output : outputs) {
    output.copy_(blocks[rank++].view(output.sizes()));
  }
}

void TensorCollectives::allgatherCoalesced(const Tensors& outputs, const Tensors& inputs) {
  checkParts(Collective::allgather, outputs, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    allgather(outputs[i], inputs[i]);
  }
}

void TensorCollectives::reduceScatter(const at::Tensor& output, const at::Tensor& input,
                                      const c10d::ReduceOp& op) {
  const auto [reduction, in, out] = orObject(Collective::reduceScatter, [&] {
    checkBlocks(input, output, communicator_.size());
    const Reduction chosen = reductionOf(op, input);
    return std::tuple(chosen, operand(apartFrom(input, output), chosen), operand(output, chosen));
  });
  device_.reduceScatter(in.view(), out.view(), reduction);
  out.writeBack();
}

void TensorCollectives::reduceScatterList(const at::Tensor& output, const Tensors& inputs,
                                          const c10d::ReduceOp& op) {
  const auto own = static_cast<size_t>(communicator_.rank());
  const bool even = allHave(inputs, output.numel());
  const at::Tensor copy = orObject(Collective::reduceScatter, [&] {
    checkOnePerRank(inputs, output);
    if (inputs[own].numel() != output.numel()) {
      refuse("the output has ", output.numel(), " elements, but this rank's input has ",
             inputs[own].numel());
    }
    if (!even) {
      checkWritable(output);
      return inputs[own].clone(at::MemoryFormat::Contiguous);
    }
    at::Tensor blocks = blocksLike(output, communicator_.size());
    for (int64_t rank = 0; const at::Tensor& input : inputs) {
      blocks[rank++].view(input.sizes()).copy_(input);
    }
    return blocks;
  });
  if (even) {
    reduceScatter(output, copy, op);
    return;
  }
  for (size_t root = 0; root < inputs.size(); ++root) {
    reduce(root == own ? copy : inputs[root], op, {static_cast<int64_t>(root)});
  }
  output.copy_(copy.view(output.sizes()));
}

void TensorCollectives::reduceScatterCoalesced(const Tensors& outputs, const Tensors& inputs,
                                               const c10d::ReduceOp& op) {
  checkParts(Collective::reduceScatter, outputs, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    reduceScatter(outputs[i], inputs[i], op);
  }
}

at::Tensor TensorCollectives::allocate(int64_t count, const at::TensorOptions& options) {
  const at::ScalarType dtype = options.dtype().toScalarType();
  const size_t bytes = orObject(Collective::allocate, [&] {
    if (!options.device().is_cpu()) {
      refuse("only CPU tensors can be in shared memory");
    }
    size_t product = 0;
    if (count < 0 || __builtin_mul_overflow(count, c10::elementSize(dtype), &product)) {
      refuse("cannot allocate ", count, " elements");
    }
    return product;
  });
  const SharedBuffer buffer = communicator_.allocate(bytes);
  if (bytes == 0) {
    return at::empty({0}, dtype);
  }
  return at::from_blob(buffer.data(), {count}, [buffer](void*) {}, at::TensorOptions(dtype));
}

}  // namespace allfold::pytorch
