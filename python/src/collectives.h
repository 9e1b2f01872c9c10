// Blocking collectives on tensors. A rank that finds fault with its arguments tells the others, so
// all of them throw.
#pragma once

#include <allfold/communicator.h>

#include <ATen/core/Tensor.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include <vector>

namespace allfold::pytorch {

using Tensors = std::vector<at::Tensor>;

class TensorCollectives {
 public:
  /// `device` is the communicator itself, or its form for a GPU.
  TensorCollectives(Communicator& communicator, Collectives& device)
      : communicator_(communicator), device_(device) {}

  void allreduce(const at::Tensor& tensor, const c10d::ReduceOp& op);
  void allreduce(const Tensors& tensors, const c10d::ReduceOp& op);
  void reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, int64_t root);
  void broadcast(const at::Tensor& tensor, int64_t root);
  void allgather(const at::Tensor& output, const at::Tensor& input);
  void allgather(const Tensors& outputs, const at::Tensor& input);
  void reduceScatter(const at::Tensor& output, const at::Tensor& input, const c10d::ReduceOp& op);
  void reduceScatter(const at::Tensor& output, const Tensors& inputs, const c10d::ReduceOp& op);
  void barrier() { communicator_.barrier(); }

  /// Zeroed memory that the host's ranks share.
  at::Tensor allocate(int64_t count, at::ScalarType dtype);

  /// For a coalesced call: throws unless each input has an output.
  void checkPaired(const Tensors& outputs, const Tensors& inputs);

 private:
  template <typename Prepare>
  auto orObject(detail::Collective collective, Prepare prepare);

  void checkOnePerRank(const Tensors& list, const at::Tensor& like) const;
  int checkedRoot(int64_t root) const;
  at::Tensor apartFrom(const at::Tensor& input, const at::Tensor& output) const;

  Communicator& communicator_;
  Collectives& device_;
};

}  // namespace allfold::pytorch
