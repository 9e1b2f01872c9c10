// torch.ops.allfold: blocking collectives that skip c10d's options, hooks and Work. Their forms for
// tracing are in _operators.py.
#include <ATen/ops/empty.h>
#include <ATen/ops/view_as_real.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include <optional>

#include "backend.h"
#include "base/text.h"
#include "comm/shard_fold.h"
#include "group_lookup.h"
#include "python_error.h"
#include "reduction.h"

namespace allfold::pytorch {
namespace {

using detail::Collective;

// Caches the last operation. Looking up a name takes as long as a small call, and most programs use
// only one operation.
c10d::ReduceOp cachedOperation(std::string_view name) {
  thread_local std::pair<std::string, c10d::ReduceOp> last{"sum", c10d::ReduceOp::SUM};
  if (name != last.first) {
    last = {std::string(name), operationNamed(name)};
  }
  return last.second;
}

// Views a complex tensor as reals for a sum or an average. torch.distributed does so too, so an
// operator on one rank can match a torch.distributed call on another.
at::Tensor asReduced(const at::Tensor& tensor, const c10d::ReduceOp& op) {
  const bool linear = op.op_ == c10d::ReduceOp::SUM || op.op_ == c10d::ReduceOp::AVG;
  return tensor.is_complex() && linear ? at::view_as_real(tensor) : tensor;
}

at::Tensor asMoved(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor) : tensor;
}

at::Tensor emptyWithRows(const at::Tensor& like, int64_t rows) {
  at::DimVector shape(like.sizes());
  shape.resize(std::max<size_t>(shape.size(), 1));
  shape.front() = rows;
  return at::empty(shape, like.options());
}

/// The options of a call whose larger buffer is `blocks` times the size of `tensor`.
Session::CallOptions callOn(const at::Tensor& tensor, std::string_view name, size_t blocks = 1) {
  return {.device = tensor.device(), .bytes = bytesOf(tensor) * blocks, .name = name};
}

void checkSize(int64_t size, const FoundGroup& group) {
  if (size != group.backend->getSize()) {
    detail::refuse("group_size is ", size, ", but the group has ", group.backend->getSize(),
                   " ranks");
  }
}

/// The options for a call on a backend other than allfold, which has only torch's own operations.
template <typename Options>
Options optionsFor(std::string_view name) {
  Options options;
  options.reduceOp = cachedOperation(name);
  return options;
}

void allreduceElsewhere(c10d::Backend& backend, const at::Tensor& tensor, std::string_view name) {
  const auto options = optionsFor<c10d::AllreduceOptions>(name);
  Tensors dense{asReduced(tensor.contiguous(), options.reduceOp)};
  backend.allreduce(dense, options)->wait();
  if (!tensor.is_contiguous()) {
    asReduced(tensor, options.reduceOp).copy_(dense.front());
  }
}

at::Tensor& allreduceInPlace(at::Tensor& tensor, std::string_view name, GroupName groupName) try {
  const FoundGroup group = findGroup(groupName, tensor.device());
  if (group.ours == nullptr) {
    allreduceElsewhere(*group.backend, tensor, name);
    return tensor;
  }
  c10d::ReduceOp op;
  group.ours->run(
      Collective::allreduce, callOn(tensor, "all_reduce"),
      [&](const ArgumentChecks& checks) {
        op = cachedOperation(name);
        checks.allreduce(asReduced(tensor, op), op);
      },
      [&](TensorCollectives& all) { all.allreduce(asReduced(tensor, op), op); });
  return tensor;
} catch (...) {
  rethrowForPython();
}

// The operators allocate their outputs inside the argument checks, so that the other ranks hear of
// a failed allocation.

at::Tensor allreduce(const at::Tensor& input, std::string_view name, GroupName groupName) try {
  const FoundGroup group = findGroup(groupName, input.device());
  at::Tensor output;
  if (group.ours == nullptr) {
    output = input.clone(at::MemoryFormat::Contiguous);
    allreduceElsewhere(*group.backend, output, name);
    return output;
  }
  c10d::ReduceOp op;
  group.ours->run(
      Collective::allreduce, callOn(input, "all_reduce"),
      [&](const ArgumentChecks& checks) {
        op = cachedOperation(name);
        checks.reducible(asReduced(input, op), op);
        output = at::empty(input.sizes(), input.options());
      },
      [&](TensorCollectives& all) {
        all.allreduceInto(asReduced(output, op), asReduced(input, op), op);
      });
  return output;
} catch (...) {
  rethrowForPython();
}

at::Tensor allgather(const at::Tensor& input, int64_t size, GroupName groupName) try {
  const FoundGroup group = findGroup(groupName, input.device());
  at::Tensor output;
  const auto prepare = [&](const ArgumentChecks& /*checks*/) {
    checkSize(size, group);
    ArgumentChecks::readable(input);
    output = emptyWithRows(input, (input.dim() > 0 ? input.size(0) : 1) * size);
  };
  if (group.ours == nullptr) {
    prepare({0, 1});
    at::Tensor whole = asMoved(output).view(-1);
    at::Tensor block = asMoved(input.contiguous()).view(-1);
    group.backend->_allgather_base(whole, block)->wait();
  } else {
    group.ours->run(
        Collective::allgather, callOn(input, "all_gather", size), prepare,
        [&](TensorCollectives& all) { all.allgather(asMoved(output), asMoved(input)); });
  }
  return output;
} catch (...) {
  rethrowForPython();
}

at::Tensor reduceScatter(const at::Tensor& input, int64_t size, std::string_view name,
                         GroupName groupName) try {
  const FoundGroup group = findGroup(groupName, input.device());
  at::Tensor output;
  c10d::ReduceOp op;
  const auto prepare = [&](const ArgumentChecks& checks) {
    op = cachedOperation(name);
    checkSize(size, group);
    checks.divisible(input);
    output = emptyWithRows(input, input.size(0) / size);
    checks.reduceScatter(asReduced(output, op), asReduced(input, op), op);
  };
  if (group.ours == nullptr) {
    prepare({0, group.backend->getSize()});
    at::Tensor block = asReduced(output, op);
    at::Tensor whole = asReduced(input.contiguous(), op);
    group.backend->_reduce_scatter_base(block, whole, optionsFor<c10d::ReduceScatterOptions>(name))
        ->wait();
  } else {
    group.ours->run(Collective::reduceScatter, callOn(input, "reduce_scatter"), prepare,
                    [&](TensorCollectives& all) {
                      all.reduceScatter(asReduced(output, op), asReduced(input, op), op);
                    });
  }
  return output;
} catch (...) {
  rethrowForPython();
}

struct KeptFold {
  using Key = std::tuple<size_t, size_t, DataType, int, int>;  // The arguments of a ShardFold.

  explicit KeptFold(const Key& of) : key(of), fold(std::make_from_tuple<detail::ShardFold>(of)) {}

  Key key;
  detail::ShardFold fold;
};

at::Tensor shardSum(const at::Tensor& parts, int64_t shards, GroupName groupName) try {
  const FoundGroup group = findGroup(groupName, at::kCPU);
  if (group.ours == nullptr) {
    detail::refuse("shard_sum needs a group on allfold, not on ", group.backend->getBackendName());
  }
  // A model makes the same sum in every layer, so each thread keeps its last fold for reuse. The
  // fold is moved out of the cache during the call, because a callback that runs within the call
  // may make a sum too.
  thread_local std::unique_ptr<KeptFold> last;
  std::unique_ptr<KeptFold> kept = std::move(last);
  at::Tensor dense;
  at::Tensor sum;
  const auto addShards = [&](const ArgumentChecks& /*checks*/) {
    ArgumentChecks::holdsValues(parts);
    if (parts.dim() == 0 || shards < 1) {
      detail::refuse("it takes a positive number of shards, along the first dimension of `parts`");
    }
    dense = parts.cpu().resolve_conj().resolve_neg().contiguous();
    sum = at::empty(parts.sizes().slice(1), dense.options());
    const KeptFold::Key key(shards, sum.numel(), typeOf(sum.scalar_type()), group.ours->getRank(),
                            group.ours->getSize());
    if (!kept || kept->key != key) {
      kept = std::make_unique<KeptFold>(key);
    }
    const detail::ShardRun own = kept->fold.own();
    if (std::cmp_not_equal(parts.size(0), own.size())) {
      detail::refuse("`parts` has ", parts.size(0), " shards, but this rank's share of ", shards,
                     " is ", own.size());
    }
    for (size_t index = 0; index < own.size(); ++index) {
      const void* shard = detail::advanced(dense.const_data_ptr(), index * sum.nbytes());
      kept->fold.add(own.first + index, shard, true);
    }
  };
  group.ours->run(
      Collective::shardSum, {.bytes = bytesOf(parts), .name = "shard_sum"}, addShards,
      [&](TensorCollectives& all) { kept->fold.allreduce(all.communicator(), sum.data_ptr()); });
  last = std::move(kept);
  return sum.to(parts.device());
} catch (...) {
  rethrowForPython();
}

}  // namespace

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): torch's way to define operators.
TORCH_LIBRARY(allfold, library) {
  library.set_python_module("allfold._operators");
  // While torch traces, it really runs an operator whose inputs are all constants, unless the
  // operator is tagged nondeterministic_seeded. Without the tag, a rank that recompiles would make
  // a call that the others do not.
  const std::vector tags{at::Tag::pt2_compliant_tag, at::Tag::nondeterministic_seeded};
  library.def("all_reduce_(Tensor(a!) tensor, str op='sum', str? group=None) -> Tensor(a!)", tags);
  library.def("all_reduce(Tensor tensor, str op='sum', str? group=None) -> Tensor", tags);
  // group_size is an argument because it sets the output's shape, and the compiler's cache is keyed
  // only by the arguments.
  library.def("all_gather(Tensor tensor, int group_size, str? group=None) -> Tensor", tags);
  library.def(
      "reduce_scatter(Tensor tensor, int group_size, str op='sum', str? group=None) -> Tensor",
      tags);
  library.def("shard_sum(Tensor parts, int shards, str? group=None) -> Tensor", tags);
  for (const c10::DispatchKey key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    library.impl("all_reduce_", torch::dispatch(key, TORCH_FN(allreduceInPlace)));
    library.impl("all_reduce", torch::dispatch(key, TORCH_FN(allreduce)));
    library.impl("all_gather", torch::dispatch(key, TORCH_FN(allgather)));
    library.impl("reduce_scatter", torch::dispatch(key, TORCH_FN(reduceScatter)));
    library.impl("shard_sum", torch::dispatch(key, TORCH_FN(shardSum)));
  }
  // all_reduce_ is invisible to autograd, as dist.all_reduce is.
  library.impl("all_reduce_",
               torch::dispatch(c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
  for (const char* name : {"all_reduce", "all_gather", "reduce_scatter", "shard_sum"}) {
    library.impl(name, torch::dispatch(c10::DispatchKey::Autograd,
                                       torch::autograd::autogradNotImplementedFallback()));
  }
}

}  // namespace allfold::pytorch
