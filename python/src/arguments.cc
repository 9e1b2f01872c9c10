// The error messages reuse the gloo backend's wording, because programs may match on it.
#include "arguments.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/SparseTensorImpl.h>

#include <algorithm>
#include <locale>

#include "base/text.h"
#include "reduce/reducer.h"
#include "reduction.h"

namespace allfold::pytorch {
namespace {

using detail::refuse;

void checkAlike(const at::Tensor& a, const at::Tensor& b) {
  if (a.scalar_type() != b.scalar_type()) {
    refuse("invalid tensor type: tensors must all have the same type, but they differ in dtype: ",
           a.scalar_type(), " and ", b.scalar_type());
  }
  if (a.device() != b.device()) {
    refuse("the tensors differ in device: ", a.device(), " and ", b.device());
  }
}

void checkCount(const at::Tensor& tensor, const at::Tensor& block, int rank) {
  if (tensor.numel() != block.numel()) {
    refuse("invalid tensor size: tensor ", rank, " of the list has ", tensor.numel(),
           " elements, but must have ", block.numel());
  }
}

void checkPairs(const Tensors& outputs, const Tensors& inputs) {
  if (outputs.size() != inputs.size()) {
    refuse("there are ", outputs.size(), " outputs for ", inputs.size(), " inputs");
  }
  for (const at::Tensor& input : inputs) {
    if (input.device() != inputs.front().device()) {
      refuse("the tensors differ in device: ", inputs.front().device(), " and ", input.device());
    }
  }
}

}  // namespace

void ArgumentChecks::readable(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_quantized()) {
    refuse("this collective takes only dense tensors");
  }
  // A tensor whose storage was freed keeps its shape, as FSDP's parameters do.
  if (tensor.numel() > 0 && tensor.storage().nbytes() == 0) {
    refuse("the tensor's storage has been freed");
  }
}

void ArgumentChecks::writable(const at::Tensor& output) {
  readable(output);
  if (!output.is_contiguous() && at::has_internal_overlap(output) == at::MemOverlap::Yes) {
    refuse("the output's elements overlap each other");
  }
}

void ArgumentChecks::holdsValues(const at::Tensor& tensor) {
  if (tensor.is_meta() || tensor.key_set().has(c10::DispatchKey::Python)) {
    refuse("it takes a plain tensor; for a DTensor, give to_local()");
  }
  readable(tensor);
}

void ArgumentChecks::reducible(const at::Tensor& tensor, const c10d::ReduceOp& op) const {
  readable(tensor);
  const Reduction reduction = reductionOf(op, tensor);
  const size_t elementSize = detail::takesWholeBuffers(reduction)
                                 ? reduction.elementSize()
                                 : detail::Reducer::of(reduction, size_).elementSize;
  if (elementSize != tensor.itemsize() && tensor.nbytes() % elementSize != 0) {
    refuse("the tensor has ", tensor.nbytes(), " bytes, but '", reduction.name(),
           "' takes elements of ", elementSize);
  }
}

void ArgumentChecks::divisible(const at::Tensor& tensor, const Rows& rows) const {
  if (tensor.dim() == 0) {
    refuse("a tensor with no dimension cannot be split");
  }
  if (rows.empty()) {
    if (tensor.size(0) % size_ != 0) {
      refuse("the tensor's ", tensor.size(0), " rows do not divide equally among ", size_,
             " ranks");
    }
    return;
  }
  if (std::cmp_not_equal(rows.size(), size_)) {
    refuse("there are ", rows.size(), " split sizes for ", size_, " ranks");
  }
  int64_t total = 0;
  for (const int64_t count : rows) {
    if (count < 0 || count > tensor.size(0)) {
      refuse("a split size is ", count, "; it must be 0 to the tensor's ", tensor.size(0), " rows");
    }
    total += count;
  }
  if (total != tensor.size(0)) {
    refuse("the split sizes add up to ", total, ", but the tensor has ", tensor.size(0), " rows");
  }
}

void ArgumentChecks::blocks(const at::Tensor& whole, const at::Tensor& block) const {
  checkAlike(whole, block);
  if (whole.numel() != block.numel() * size_) {
    refuse("invalid tensor size: one tensor has ", block.numel(), " elements, so on ", size_,
           " ranks the other needs ", block.numel() * size_, ", not ", whole.numel());
  }
  if (whole.dim() > 0 && whole.numel() > 0) {
    divisible(whole);
  }
}

void ArgumentChecks::onePerRank(const Tensors& list, const at::Tensor& like,
                                const char* role) const {
  if (std::cmp_not_equal(list.size(), size_)) {
    refuse("invalid ", role, " tensor list: the list has ", list.size(), " tensors for ", size_,
           " ranks");
  }
  for (const at::Tensor& tensor : list) {
    readable(tensor);
    checkAlike(tensor, like);
  }
}

void ArgumentChecks::rootsList(const std::vector<Tensors>& lists, const at::Tensor& block,
                               Root root, const char* role) const {
  validRoot(root);
  if (root.rank != rank_) {
    if (!lists.empty()) {
      refuse("it requires empty ", role, " on non-root ranks");
    }
    return;
  }
  if (lists.size() != 1) {
    refuse("it requires a single-element ", role, " list on the root, not one of ", lists.size());
  }
  if (std::cmp_not_equal(lists.front().size(), size_)) {
    refuse("Incorrect ", role, " list size ", lists.front().size(), ". ",
           std::toupper(*role, std::locale::classic()), role + 1, " list size should be ", size_);
  }
  onePerRank(lists.front(), block, role);
  for (int rank = 0; const at::Tensor& tensor : lists.front()) {
    checkCount(tensor, block, rank++);
  }
}

void ArgumentChecks::validRoot(Root root) const {
  if (root.rank < 0 || root.rank >= size_) {
    refuse("invalid root rank: the root is ", root.rank, "; it must be 0 to ", size_ - 1);
  }
  if (root.tensor != 0) {
    refuse("invalid root tensor: rootTensor is ", root.tensor, "; with one tensor it must be 0");
  }
}

void ArgumentChecks::allreduce(const at::Tensor& tensor, const c10d::ReduceOp& op) const {
  reducible(tensor, op);
  writable(tensor);
}

// Rows that no rank stores are left as zeros. A registered reducer might turn zeros into something
// else, so only built-in operations are allowed.
void ArgumentChecks::allreduceSparse(const at::Tensor& tensor, const c10d::ReduceOp& op) const {
  reducible(tensor._values(), op);
  if (const Reduction reduction = reductionOf(op, tensor._values()); !reduction.op()) {
    refuse("the reducer '", reduction.name(), "' takes only dense tensors");
  }
  if (const at::ScalarType dtype = tensor.scalar_type();
      c10::isFloat8Type(dtype) || c10::isBarebonesUnsignedType(dtype)) {
    refuse("torch cannot add up the values of a sparse tensor of dtype ", dtype);
  }
  // In inference mode torch does not record a view's base, so a complex tensor that is viewed as
  // reals cannot be recognised, and would not get its result.
  const auto& sparse = *static_cast<const at::SparseTensorImpl*>(tensor.unsafeGetTensorImpl());
  if (tensor.is_inference() && tensor.is_floating_point() && tensor.dense_dim() > 0 &&
      tensor.size(-1) == 2 && sparse.values().storage().use_count() > 1) {
    refuse(
        "this sparse tensor may be a complex one as reals, which cannot be told in inference mode. "
        "Pass a clone of a real one, or of view_as_real() of a complex one");
  }
  // Check the indices' bounds. By default, torch does not when it makes a sparse tensor.
  const at::Tensor indices = tensor._indices();
  const auto index = indices.accessor<const int64_t, 2>();
  for (int64_t dimension = 0; dimension < index.size(0); ++dimension) {
    const int64_t length = tensor.size(dimension);
    for (int64_t value = 0; value < index.size(1); ++value) {
      if (const int64_t place = index[dimension][value]; place < 0 || place >= length) {
        refuse("the sparse tensor has the index ", place, " in a dimension of size ", length);
      }
    }
  }
}

void ArgumentChecks::averageCompressed(const at::Tensor& tensor, Compression /*compression*/,
                                       const std::optional<at::Tensor>& residual) const {
  allreduce(tensor, c10d::ReduceOp::AVG);
  const at::ScalarType wide = tensor.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  if (residual && (!residual->is_cpu() || !residual->is_contiguous() ||
                   residual->scalar_type() != wide || residual->numel() != tensor.numel())) {
    detail::refuse("the residual must be ", tensor.numel(), " contiguous values of ", wide,
                   " on the CPU");
  }
}

void ArgumentChecks::allreduceCoalesced(const Tensors& tensors, const c10d::ReduceOp& op) const {
  if (tensors.empty()) {
    refuse("it requires non-empty tensor lists");
  }
  for (const at::Tensor& tensor : tensors) {
    checkAlike(tensors.front(), tensor);
    allreduce(tensor, op);
  }
}

void ArgumentChecks::reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, Root root) const {
  validRoot(root);
  root.rank == rank_ ? allreduce(tensor, op) : reducible(tensor, op);
}

void ArgumentChecks::reduceScatter(const at::Tensor& output, const at::Tensor& input,
                                   const c10d::ReduceOp& op) const {
  reducible(input, op);
  readable(output);
  blocks(input, output);
  allreduce(output, op);
}

void ArgumentChecks::reduceScatterList(const at::Tensor& output, const Tensors& inputs,
                                       const c10d::ReduceOp& op) const {
  allreduce(output, op);
  onePerRank(inputs, output, "input");
  checkCount(inputs[rank_], output, rank_);
  for (const at::Tensor& input : inputs) {
    reducible(input, op);
  }
}

void ArgumentChecks::reduceScatterCoalesced(const Tensors& outputs, const Tensors& inputs,
                                            const c10d::ReduceOp& op) const {
  checkPairs(outputs, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    reduceScatter(outputs[i], inputs[i], op);
  }
}

void ArgumentChecks::broadcast(const at::Tensor& tensor, Root root) const {
  validRoot(root);
  root.rank == rank_ ? readable(tensor) : writable(tensor);
}

void ArgumentChecks::allgather(const at::Tensor& output, const at::Tensor& input) const {
  readable(input);
  writable(output);
  blocks(output, input);
}

void ArgumentChecks::allgatherList(const Tensors& outputs, const at::Tensor& input) const {
  readable(input);
  onePerRank(outputs, input, "output");
  checkCount(outputs[rank_], input, rank_);
  std::ranges::for_each(outputs, writable);
}

void ArgumentChecks::allgatherCoalesced(const Tensors& outputs, const Tensors& inputs) const {
  checkPairs(outputs, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    allgather(outputs[i], inputs[i]);
  }
}

void ArgumentChecks::gather(const at::Tensor& output, const at::Tensor& input, Root root) const {
  validRoot(root);
  root.rank == rank_ ? allgather(output, input) : readable(input);
}

void ArgumentChecks::gatherList(const std::vector<Tensors>& outputs, const at::Tensor& input,
                                Root root) const {
  readable(input);
  rootsList(outputs, input, root, "output");
  for (const Tensors& list : outputs) {
    std::ranges::for_each(list, writable);
  }
}

void ArgumentChecks::scatterList(const at::Tensor& output, const std::vector<Tensors>& inputs,
                                 Root root) const {
  writable(output);
  rootsList(inputs, output, root, "input");
}

void ArgumentChecks::alltoall(const at::Tensor& output, const at::Tensor& input,
                              const Rows& outputRows, const Rows& inputRows) const {
  readable(input);
  writable(output);
  checkAlike(output, input);
  divisible(input, inputRows);
  divisible(output, outputRows);
  if (inputRows.empty() && outputRows.empty() && output.numel() != input.numel()) {
    refuse("invalid tensor size: the input has ", input.numel(), " elements, and the output ",
           output.numel());
  }
}

void ArgumentChecks::alltoallList(const Tensors& outputs, const Tensors& inputs) const {
  const at::Tensor none;
  onePerRank(inputs, inputs.empty() ? none : inputs.front(), "input");
  onePerRank(outputs, inputs.front(), "output");
  checkCount(outputs[rank_], inputs[rank_], rank_);
  std::ranges::for_each(outputs, writable);
}

}  // namespace allfold::pytorch
