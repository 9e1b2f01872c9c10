#include "backend.h"

#include <algorithm>

#include "base/text.h"
#include "failure.h"
#include "gil.h"
#include "gloo_transport.h"

namespace allfold::pytorch {
namespace {

using c10d::OpType;
using Handle = Backend::Handle;

bool isOurs(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_quantized() &&
         Placement::supports(tensor.device());
}

bool allAreOurs(const Tensors& tensors) {
  return std::ranges::all_of(tensors, isOurs);
}

/// Several tensors for each rank are a form that only the gloo backend has.
bool isOneOfOurs(const Tensors& tensors) {
  return tensors.size() == 1 && isOurs(tensors.front());
}

int checkedTag(int tag) {
  if (isReservedTag(tag)) {
    throw Failure(ErrorCode::invalidArgument, detail::concat("the tag ", tag, " is reserved"));
  }
  return tag;
}

}  // namespace

Backend::Backend(int rank, int size, std::shared_ptr<Session> session)
    : c10d::Backend(rank, size), session_(std::move(session)) {
  init();
}

Backend::~Backend() {
  if (session_->inForkedChild()) {
    // Its threads are not here to be joined, and its epoll instance is still the parent's.
    session_->keepForEver();
  } else {
    shutdown();
  }
}

void Backend::abort() {
  const WithoutGil released;
  session_->abort();
}

void Backend::shutdown() {
  const WithoutGil released;
  session_->close();
}

template <typename CallOptions>
Handle Backend::submit(OpType type, const char* title, const Tensors& outputs,
                       const CallOptions& options, Session::Body body) {
  auto work = c10::make_intrusive<Work>(rank_, type, title, ++calls_, outputs);
  const c10::Device device = outputs.empty() ? c10::Device(at::kCPU) : outputs.front().device();
  if (options.asyncOp) {
    session_->start(std::move(body), device, options.timeout, work);
  } else {  // The caller is about to wait, so it saves two trips between threads.
    session_->run(body, device, options.timeout);
    work->complete(nullptr);
  }
  return work;
}

Handle Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  if (!isOneOfOurs(tensors)) {
    return passed(session_->gloo()->allreduce(tensors, options));
  }
  return submit(OpType::ALLREDUCE, "allfold:all_reduce", tensors, options,
                [tensor = tensors[0], op = options.reduceOp](TensorCollectives& collectives) {
                  collectives.allreduce(tensor, op);
                });
}

Handle Backend::allreduce_coalesced(Tensors& tensors,
                                    const c10d::AllreduceCoalescedOptions& options) {
  if (!allAreOurs(tensors)) {
    return passed(session_->gloo()->allreduce_coalesced(tensors, options));
  }
  return submit(OpType::ALLREDUCE_COALESCED, "allfold:all_reduce_coalesced", tensors, options,
                [tensors, op = options.reduceOp](TensorCollectives& collectives) {
                  collectives.allreduce(tensors, op);
                });
}

Handle Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  if (!isOneOfOurs(tensors)) {
    return passed(session_->gloo()->reduce(tensors, options));
  }
  return submit(OpType::REDUCE, "allfold:reduce", tensors, options,
                [tensor = tensors[0], options](TensorCollectives& collectives) {
                  collectives.reduce(tensor, options.reduceOp, options.rootRank);
                });
}

Handle Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  if (!isOneOfOurs(tensors)) {
    return passed(session_->gloo()->broadcast(tensors, options));
  }
  return submit(OpType::BROADCAST, "allfold:broadcast", tensors, options,
                [tensor = tensors[0], root = options.rootRank](TensorCollectives& collectives) {
                  collectives.broadcast(tensor, root);
                });
}

Handle Backend::allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                          const c10d::AllgatherOptions& options) {
  if (!isOneOfOurs(inputs) || outputs.size() != 1 || !allAreOurs(outputs[0])) {
    return passed(session_->gloo()->allgather(outputs, inputs, options));
  }
  return submit(OpType::ALLGATHER, "allfold:all_gather", outputs[0], options,
                [list = outputs[0], input = inputs[0]](TensorCollectives& collectives) {
                  collectives.allgather(list, input);
                });
}

Handle Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                const c10d::AllgatherOptions& options) {
  if (!isOurs(output) || !isOurs(input)) {
    return passed(session_->gloo()->_allgather_base(output, input, options));
  }
  return submit(
      OpType::_ALLGATHER_BASE, "allfold:all_gather", {output}, options,
      [output, input](TensorCollectives& collectives) { collectives.allgather(output, input); });
}

Handle Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                const c10d::AllgatherOptions& options) {
  if (!allAreOurs(outputs) || !allAreOurs(inputs)) {
    return passed(session_->gloo()->allgather_into_tensor_coalesced(outputs, inputs, options));
  }
  return submit(OpType::COALESCED, "allfold:all_gather_coalesced", outputs, options,
                [outputs, inputs](TensorCollectives& collectives) {
                  collectives.checkPaired(outputs, inputs);
                  for (size_t i = 0; i < inputs.size(); ++i) {
                    collectives.allgather(outputs[i], inputs[i]);
                  }
                });
}

Handle Backend::reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                               const c10d::ReduceScatterOptions& options) {
  if (!isOneOfOurs(outputs) || inputs.size() != 1 || !allAreOurs(inputs[0])) {
    return passed(session_->gloo()->reduce_scatter(outputs, inputs, options));
  }
  return submit(
      OpType::REDUCE_SCATTER, "allfold:reduce_scatter", outputs, options,
      [output = outputs[0], list = inputs[0], op = options.reduceOp](
          TensorCollectives& collectives) { collectives.reduceScatter(output, list, op); });
}

Handle Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                     const c10d::ReduceScatterOptions& options) {
  if (!isOurs(output) || !isOurs(input)) {
    return passed(session_->gloo()->_reduce_scatter_base(output, input, options));
  }
  return submit(OpType::_REDUCE_SCATTER_BASE, "allfold:reduce_scatter", {output}, options,
                [output, input, op = options.reduceOp](TensorCollectives& collectives) {
                  collectives.reduceScatter(output, input, op);
                });
}

Handle Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                const c10d::ReduceScatterOptions& options) {
  if (!allAreOurs(outputs) || !allAreOurs(inputs)) {
    return passed(session_->gloo()->reduce_scatter_tensor_coalesced(outputs, inputs, options));
  }
  return submit(OpType::COALESCED, "allfold:reduce_scatter_coalesced", outputs, options,
                [outputs, inputs, op = options.reduceOp](TensorCollectives& collectives) {
                  collectives.checkPaired(outputs, inputs);
                  for (size_t i = 0; i < inputs.size(); ++i) {
                    collectives.reduceScatter(outputs[i], inputs[i], op);
                  }
                });
}

// As the gloo backend's does, it completes the collectives that came before it.
Handle Backend::barrier(const c10d::BarrierOptions& options) {
  std::unique_lock lock(mutex_);
  const auto earlier = std::exchange(passed_, {});
  lock.unlock();
  return submit(OpType::BARRIER, "allfold:barrier", {}, options,
                [earlier](TensorCollectives& collectives) {
                  for (const auto& entry : earlier) {
                    if (const Handle work = entry.lock(); work && !work->isCompleted()) {
                      work->wait();
                    }
                  }
                  collectives.barrier();
                });
}

at::Tensor Backend::allocateTensor(long count, at::TensorOptions options) {
  if (!options.device().is_cpu()) {
    throw Failure(ErrorCode::invalidArgument, "only CPU tensors can be in shared memory");
  }
  const WithoutGil released;
  at::Tensor tensor;
  session_->run(
      [&](TensorCollectives& collectives) {
        tensor = collectives.allocate(count, options.dtype().toScalarType());
      },
      at::kCPU, c10d::kUnsetTimeout);
  return tensor;
}

Handle Backend::passed(Handle work) {
  ++calls_;
  const std::scoped_lock lock(mutex_);
  std::erase_if(passed_, [](const auto& entry) { return entry.expired(); });
  passed_.emplace_back(work);
  return work;
}

Handle Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return passed(session_->gloo()->allreduce_sparse(tensors, options));
}

Handle Backend::allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                                    const c10d::AllgatherOptions& options) {
  return passed(session_->gloo()->allgather_coalesced(outputs, inputs, options));
}

Handle Backend::gather(std::vector<Tensors>& outputs, Tensors& inputs,
                       const c10d::GatherOptions& options) {
  return passed(session_->gloo()->gather(outputs, inputs, options));
}

Handle Backend::scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                        const c10d::ScatterOptions& options) {
  return passed(session_->gloo()->scatter(outputs, inputs, options));
}

Handle Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  return passed(session_->gloo()->alltoall(outputs, inputs, options));
}

Handle Backend::alltoall_base(at::Tensor& output, at::Tensor& input,
                              std::vector<int64_t>& outputSizes, std::vector<int64_t>& inputSizes,
                              const c10d::AllToAllOptions& options) {
  return passed(session_->gloo()->alltoall_base(output, input, outputSizes, inputSizes, options));
}

Handle Backend::send(Tensors& tensors, int receiver, int tag) {
  return session_->gloo()->send(tensors, receiver, checkedTag(tag));
}

Handle Backend::recv(Tensors& tensors, int sender, int tag) {
  return session_->gloo()->recv(tensors, sender, checkedTag(tag));
}

Handle Backend::recvAnysource(Tensors& tensors, int tag) {
  return session_->gloo()->recvAnysource(tensors, checkedTag(tag));
}

void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool waitForAll) {
  session_->gloo()->monitoredBarrier(options, waitForAll);
}

c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
  return session_->gloo()->getBackendOptions();
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  const WithoutGil released;
  const auto own = std::ranges::find(ranks, rank_);
  const auto connect = [&] { return session_->gloo()->split(store, ranks, options); };
  if (own == ranks.end()) {
    return connect();  // Null.
  }
  return c10::make_intrusive<Backend>(static_cast<int>(own - ranks.begin()),
                                      static_cast<int>(ranks.size()),
                                      Session::open(connect, options->timeout));
}

}  // namespace allfold::pytorch
