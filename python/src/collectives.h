// Blocking collectives on tensors. A rank that finds fault with its arguments tells the others, so
// all of them throw.
#pragma once

#include <allfold/communicator.h>

#include <ATen/core/Tensor.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include <string>
#include <vector>

#include "operand.h"
#include "placement.h"

namespace allfold::pytorch {

using Tensors = std::vector<at::Tensor>;

/// A rank, and an index into the list of tensors that it gave.
struct Root {
  int64_t rank;
  int64_t tensor = 0;
};

class TensorCollectives {
 public:
  /// What the ranks compare. Each has a signature of its own, so it cannot meet another call.
  enum class Topic : uint8_t { refusal, parts, kernels };

  struct Range {
    int64_t least;
    int64_t greatest;
  };

  /// `device` is the communicator itself, or its form for a GPU.
  TensorCollectives(Communicator& communicator, Collectives& device, const Placement& placement)
      : communicator_(communicator), device_(device), placement_(placement) {}

  void allreduce(const at::Tensor& tensor, const c10d::ReduceOp& op);
  void allreduceCoalesced(const Tensors& tensors, const c10d::ReduceOp& op);
  void reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, Root root);
  void broadcast(const at::Tensor& tensor, Root root);
  void allgather(const at::Tensor& output, const at::Tensor& input);
  void allgatherList(const Tensors& outputs, const at::Tensor& input);
  void allgatherCoalesced(const Tensors& outputs, const Tensors& inputs);
  void reduceScatter(const at::Tensor& output, const at::Tensor& input, const c10d::ReduceOp& op);
  void reduceScatterList(const at::Tensor& output, const Tensors& inputs, const c10d::ReduceOp& op);
  void reduceScatterCoalesced(const Tensors& outputs, const Tensors& inputs,
                              const c10d::ReduceOp& op);
  void barrier() { communicator_.barrier(); }

  /// Zeroed memory that the host's ranks share.
  at::Tensor allocate(int64_t count, const at::TensorOptions& options);

  /// The range of the ranks' values, which must not be negative.
  Range compare(Topic topic, int64_t value);

  /// In the place of a call whose arguments are bad on this rank.
  [[noreturn]] void refuseOnAllRanks(detail::Collective collective, const std::string& reason);

 private:
  template <typename Prepare>
  auto orObject(detail::Collective collective, Prepare prepare);

  Operand operand(const at::Tensor& tensor, const Reduction& reduction,
                  Operand::Form form = Operand::Form::strided) const;
  void checkParts(detail::Collective collective, const Tensors& outputs, const Tensors& inputs);
  void checkOnePerRank(const Tensors& list, const at::Tensor& like) const;
  int checkedRoot(Root root) const;
  at::Tensor apartFrom(const at::Tensor& input, const at::Tensor& output) const;

  Communicator& communicator_;
  Collectives& device_;
  const Placement& placement_;
};

}  // namespace allfold::pytorch
