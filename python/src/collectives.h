// Blocking collectives on tensors that have passed their ArgumentChecks. Those that reduce are in
// collectives.cc and sparse.cc, and those that only move elements are in exchanges.cc.
#pragma once

#include <allfold/communicator.h>

#include <string>

#include "arguments.h"
#include "operand.h"
#include "placement.h"

namespace allfold::pytorch {

class TensorCollectives {
 public:
  /// The subject of a compare(). Each topic has a call signature of its own, so a comparison cannot
  /// be matched with a different call on another rank.
  enum class Topic : uint8_t { refusal, parts, kernels, sparseShape, glooBackend };

  struct Range {
    int64_t least;
    int64_t greatest;
  };

  /// `device` runs the calls. It is the communicator itself for CPU tensors, and the communicator's
  /// CUDA interface for GPU tensors.
  TensorCollectives(Communicator& communicator, Collectives& device, const Placement& placement)
      : communicator_(communicator), device_(device), placement_(placement) {}

  Communicator& communicator() const { return communicator_; }

  void allreduce(const at::Tensor& tensor, const c10d::ReduceOp& op);
  void allreduceSparse(const at::Tensor& tensor, const c10d::ReduceOp& op);
  /// `output` must be contiguous, and must not overlap the input.
  void allreduceInto(const at::Tensor& output, const at::Tensor& input, const c10d::ReduceOp& op);
  void averageCompressed(const at::Tensor& tensor, Compression compression,
                         const std::optional<at::Tensor>& residual);
  void allreduceCoalesced(const Tensors& tensors, const c10d::ReduceOp& op);
  void reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, Root root);
  void reduceScatter(const at::Tensor& output, const at::Tensor& input, const c10d::ReduceOp& op);
  void reduceScatterList(const at::Tensor& output, const Tensors& inputs, const c10d::ReduceOp& op);
  void reduceScatterCoalesced(const Tensors& outputs, const Tensors& inputs,
                              const c10d::ReduceOp& op);

  void broadcast(const at::Tensor& tensor, Root root);
  void allgather(const at::Tensor& output, const at::Tensor& input);
  void allgatherList(const Tensors& outputs, const at::Tensor& input);
  void allgatherCoalesced(const Tensors& outputs, const Tensors& inputs);
  void gather(const at::Tensor& output, const at::Tensor& input, Root root);
  void gatherList(const std::vector<Tensors>& outputs, const at::Tensor& input, Root root);
  void scatterList(const at::Tensor& output, const std::vector<Tensors>& inputs, Root root);
  void alltoall(const at::Tensor& output, const at::Tensor& input, const Rows& outputRows,
                const Rows& inputRows);
  void alltoallList(const Tensors& outputs, const Tensors& inputs);
  void barrier() { communicator_.barrier(); }

  /// Zeroed memory that the host's ranks share.
  at::Tensor allocate(int64_t count, at::ScalarType dtype);

  /// Collective. Returns the least and the greatest of the ranks' values, which must not be
  /// negative.
  Range compare(Topic topic, int64_t value);

  /// Called instead of a collective whose arguments are bad on this rank, so that all ranks throw.
  [[noreturn]] void refuseOnAllRanks(detail::Collective collective, const std::string& reason);

 private:
  Operand operand(const at::Tensor& tensor, size_t elementSize,
                  Operand::Form form = Operand::Form::strided) const {
    return {tensor, elementSize, placement_.workingDevice(), form};
  }

  void agreeOnParts(const Tensors& inputs);
  void agreeOnSparseShape(const at::Tensor& tensor);
  at::Tensor apartFrom(const at::Tensor& input, const at::Tensor& output) const;
  void exchange(detail::Collective collective, at::TensorList outputs, at::TensorList inputs,
                Root root = {0});

  Communicator& communicator_;
  Collectives& device_;
  const Placement& placement_;
};

}  // namespace allfold::pytorch
