// The checks that a rank can make on its own arguments, before the call is queued.
#pragma once

#include <allfold/options.h>

#include <ATen/core/Tensor.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include <optional>
#include <vector>

namespace allfold::pytorch {

using Tensors = std::vector<at::Tensor>;

/// The root's list, or an empty one on the other ranks.
inline at::TensorList firstOf(const std::vector<Tensors>& lists) {
  return lists.empty() ? at::TensorList() : lists.front();
}

/// A rank, and an index into the list of tensors that it gave.
struct Root {
  int64_t rank;
  int64_t tensor = 0;
};

/// How many of a tensor's rows are for each rank. An empty list means equal shares.
using Rows = std::vector<int64_t>;

/// Each method checks the arguments of the TensorCollectives method with the same name, and throws
/// an Error for bad ones.
class ArgumentChecks {
 public:
  ArgumentChecks(int rank, int size) : rank_(rank), size_(size) {}

  void allreduce(const at::Tensor& tensor, const c10d::ReduceOp& op) const;
  void allreduceSparse(const at::Tensor& tensor, const c10d::ReduceOp& op) const;
  void averageCompressed(const at::Tensor& tensor, Compression compression,
                         const std::optional<at::Tensor>& residual) const;
  void allreduceCoalesced(const Tensors& tensors, const c10d::ReduceOp& op) const;
  void reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, Root root) const;
  void reduceScatter(const at::Tensor& output, const at::Tensor& input,
                     const c10d::ReduceOp& op) const;
  void reduceScatterList(const at::Tensor& output, const Tensors& inputs,
                         const c10d::ReduceOp& op) const;
  void reduceScatterCoalesced(const Tensors& outputs, const Tensors& inputs,
                              const c10d::ReduceOp& op) const;

  void broadcast(const at::Tensor& tensor, Root root) const;
  void allgather(const at::Tensor& output, const at::Tensor& input) const;
  void allgatherList(const Tensors& outputs, const at::Tensor& input) const;
  void allgatherCoalesced(const Tensors& outputs, const Tensors& inputs) const;
  void gather(const at::Tensor& output, const at::Tensor& input, Root root) const;
  void gatherList(const std::vector<Tensors>& outputs, const at::Tensor& input, Root root) const;
  void scatterList(const at::Tensor& output, const std::vector<Tensors>& inputs, Root root) const;
  void alltoall(const at::Tensor& output, const at::Tensor& input, const Rows& outputRows,
                const Rows& inputRows) const;
  void alltoallList(const Tensors& outputs, const Tensors& inputs) const;

  // The single checks from which the methods above are built.
  static void readable(const at::Tensor& tensor);
  static void writable(const at::Tensor& output);
  // Rejects meta tensors and Python subclasses, for calls that bypass torch's dispatcher.
  static void holdsValues(const at::Tensor& tensor);
  void reducible(const at::Tensor& tensor, const c10d::ReduceOp& op) const;
  void divisible(const at::Tensor& tensor, const Rows& rows = {}) const;

 private:
  void blocks(const at::Tensor& whole, const at::Tensor& block) const;
  void onePerRank(const Tensors& list, const at::Tensor& like, const char* role) const;
  void rootsList(const std::vector<Tensors>& lists, const at::Tensor& block, Root root,
                 const char* role) const;
  void validRoot(Root root) const;

  int rank_;
  int size_;
};

}  // namespace allfold::pytorch
