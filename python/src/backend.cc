#include "backend.h"

#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <functional>

#include "base/text.h"
#include "failure.h"
#include "gil.h"
#include "gloo_transport.h"

namespace allfold::pytorch {
namespace {

using c10d::OpType;
using Gloo = c10d::Backend;
using Handle = Backend::Handle;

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

bool Backend::areOurs(at::TensorList tensors) {
  return std::ranges::all_of(tensors, [&](const at::Tensor& tensor) {
    return tensor.layout() == at::kStrided && !tensor.is_quantized() &&
           session_->takes(tensor.device());
  });
}

// Several tensors for each rank are a form that only the gloo backend has.
bool Backend::isOneOfOurs(const Tensors& tensors) {
  return tensors.size() == 1 && areOurs(tensors);
}

// The other ranks are making this call. If this one went on, its next call would meet that one.
void Backend::failGroup() {
  {
    const WithoutGil released;
    session_->failCall();
  }
  throw currentFailure();
}

template <typename Step>
auto Backend::orFailGroup(Step step) {
  try {
    return step();
  } catch (const Failure&) {
    throw;
  } catch (...) {
    failGroup();
  }
}

// Gloo checks arguments without telling the other ranks. The ranks are still in step only if all
// were refused, and then all come here. Checking at once would delay a lone rank's own error.
void Backend::checkRefusalWasShared() {
  if (!refusedByGloo_.load(std::memory_order_relaxed) ||
      !refusedByGloo_.exchange(false, std::memory_order_relaxed)) {
    return;
  }
  try {
    session_->run([](TensorCollectives& all) { all.compare(TensorCollectives::Topic::refusal, 0); },
                  {});
  } catch (const Failure& failure) {
    session_->failCall();
    if (failure.code() != ErrorCode::mismatch) {
      throw;
    }
    throw Failure(Error(ErrorCode::system,
                        "the gloo backend refused this rank's last call, which other ranks made",
                        rank_));
  }
}

template <typename CallOptions, typename Collective, typename... Arguments>
Handle Backend::submit(const WorkInfo& info, const CallOptions& options, Collective collective,
                       const Arguments&... arguments) {
  return orFailGroup([&]() -> Handle {
    checkRefusalWasShared();
    const Session::CallOptions how{
        info.outputs.empty() ? c10::Device(at::kCPU) : info.outputs.front().device(),
        options.timeout,
        info.type == OpType::BARRIER ? CallQueue::Completion::afterEarlier
                                     : CallQueue::Completion::independent};
    // Torch's events switch back to the current GPU in a way that creates a context on it.
    const c10::OptionalDeviceGuard onOwnDevice(how.device.is_cpu() ? std::nullopt
                                                                   : std::optional(how.device));
    if (options.asyncOp) {
      auto work = c10::make_intrusive<AsyncWork>(rank_, ++calls_, info, session_->queue());
      session_->start([=](TensorCollectives& all) { std::invoke(collective, all, arguments...); },
                      how, work);
      return work;
    }
    // The caller is about to wait, so it saves two trips between threads.
    auto work = c10::make_intrusive<Work>(rank_, ++calls_, info);
    session_->run([&](TensorCollectives& all) { std::invoke(collective, all, arguments...); }, how);
    work->complete(nullptr);
    return work;
  });
}

template <typename Collective, typename... Arguments>
Handle Backend::passOn(Collective collective, Arguments&... arguments) {
  const GlooGroup gloo = orFailGroup([&] {
    const WithoutGil released;
    checkRefusalWasShared();
    return session_->glooInOrder();
  });
  Handle work;
  try {
    work = std::invoke(collective, *gloo, arguments...);
  } catch (const std::bad_alloc&) {
    failGroup();
  } catch (...) {
    refusedByGloo_.store(true, std::memory_order_relaxed);
    throw;
  }
  ++calls_;
  orFailGroup([&] {
    const std::scoped_lock lock(mutex_);
    std::erase_if(passed_, [](const auto& entry) { return entry.expired(); });
    passed_.emplace_back(work);
  });
  return work;
}

Handle Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  if (!isOneOfOurs(tensors)) {
    return passOn(&Gloo::allreduce, tensors, options);
  }
  return submit({OpType::ALLREDUCE, "allfold:all_reduce", tensors, tensors}, options,
                &TensorCollectives::allreduce, tensors[0], options.reduceOp);
}

Handle Backend::allreduce_coalesced(Tensors& tensors,
                                    const c10d::AllreduceCoalescedOptions& options) {
  if (!areOurs(tensors)) {
    return passOn(&Gloo::allreduce_coalesced, tensors, options);
  }
  return submit({OpType::ALLREDUCE_COALESCED, "allfold:all_reduce_coalesced", tensors, tensors},
                options, &TensorCollectives::allreduceCoalesced, tensors, options.reduceOp);
}

Handle Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  if (!isOneOfOurs(tensors)) {
    return passOn(&Gloo::reduce, tensors, options);
  }
  return submit({OpType::REDUCE, "allfold:reduce", tensors, tensors}, options,
                &TensorCollectives::reduce, tensors[0], options.reduceOp,
                Root{options.rootRank, options.rootTensor});
}

Handle Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  if (!isOneOfOurs(tensors)) {
    return passOn(&Gloo::broadcast, tensors, options);
  }
  return submit({OpType::BROADCAST, "allfold:broadcast", tensors, tensors}, options,
                &TensorCollectives::broadcast, tensors[0],
                Root{options.rootRank, options.rootTensor});
}

Handle Backend::allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                          const c10d::AllgatherOptions& options) {
  if (!isOneOfOurs(inputs) || outputs.size() != 1 || !areOurs(outputs[0])) {
    return passOn(&Gloo::allgather, outputs, inputs, options);
  }
  return submit({OpType::ALLGATHER, "allfold:all_gather", inputs, outputs[0]}, options,
                &TensorCollectives::allgatherList, outputs[0], inputs[0]);
}

Handle Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                const c10d::AllgatherOptions& options) {
  if (!areOurs(output) || !areOurs(input)) {
    return passOn(&Gloo::_allgather_base, output, input, options);
  }
  return submit({OpType::_ALLGATHER_BASE, "allfold:all_gather", input, output}, options,
                &TensorCollectives::allgather, output, input);
}

Handle Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                const c10d::AllgatherOptions& options) {
  if (!areOurs(outputs) || !areOurs(inputs)) {
    return passOn(&Gloo::allgather_into_tensor_coalesced, outputs, inputs, options);
  }
  return submit({OpType::COALESCED, "allfold:all_gather_coalesced", inputs, outputs}, options,
                &TensorCollectives::allgatherCoalesced, outputs, inputs);
}

Handle Backend::reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                               const c10d::ReduceScatterOptions& options) {
  if (!isOneOfOurs(outputs) || inputs.size() != 1 || !areOurs(inputs[0])) {
    return passOn(&Gloo::reduce_scatter, outputs, inputs, options);
  }
  return submit({OpType::REDUCE_SCATTER, "allfold:reduce_scatter", inputs[0], outputs}, options,
                &TensorCollectives::reduceScatterList, outputs[0], inputs[0], options.reduceOp);
}

Handle Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                     const c10d::ReduceScatterOptions& options) {
  if (!areOurs(output) || !areOurs(input)) {
    return passOn(&Gloo::_reduce_scatter_base, output, input, options);
  }
  return submit({OpType::_REDUCE_SCATTER_BASE, "allfold:reduce_scatter", input, output}, options,
                &TensorCollectives::reduceScatter, output, input, options.reduceOp);
}

Handle Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                const c10d::ReduceScatterOptions& options) {
  if (!areOurs(outputs) || !areOurs(inputs)) {
    return passOn(&Gloo::reduce_scatter_tensor_coalesced, outputs, inputs, options);
  }
  return submit({OpType::COALESCED, "allfold:reduce_scatter_coalesced", inputs, outputs}, options,
                &TensorCollectives::reduceScatterCoalesced, outputs, inputs, options.reduceOp);
}

// As the gloo backend's does, it completes the collectives that came before it.
Handle Backend::barrier(const c10d::BarrierOptions& options) {
  std::unique_lock lock(mutex_);
  const PassedWorks earlier = std::exchange(passed_, {});
  lock.unlock();
  const auto afterGloo = [session = session_.get()](TensorCollectives& all,
                                                    const PassedWorks& works) {
    for (const auto& entry : works) {
      if (const Handle work = entry.lock(); work && !work->isCompleted()) {
        session->awaitGloo(*work);
      }
    }
    all.barrier();
  };
  return submit({OpType::BARRIER, "allfold:barrier"}, options, afterGloo, earlier);
}

at::Tensor Backend::allocateTensor(long count, at::TensorOptions options) {
  const WithoutGil released;
  at::Tensor tensor;
  orFailGroup([&] {
    session_->run([&](TensorCollectives& all) { tensor = all.allocate(count, options); }, {});
  });
  return tensor;
}

void Backend::refuseAllocation(const std::string& reason) {
  const WithoutGil released;
  orFailGroup([&] {
    session_->run(
        [&](TensorCollectives& all) { all.refuseOnAllRanks(detail::Collective::allocate, reason); },
        {});
  });
}

Handle Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return passOn(&Gloo::allreduce_sparse, tensors, options);
}

Handle Backend::allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                                    const c10d::AllgatherOptions& options) {
  return passOn(&Gloo::allgather_coalesced, outputs, inputs, options);
}

Handle Backend::gather(std::vector<Tensors>& outputs, Tensors& inputs,
                       const c10d::GatherOptions& options) {
  return passOn(&Gloo::gather, outputs, inputs, options);
}

Handle Backend::scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                        const c10d::ScatterOptions& options) {
  return passOn(&Gloo::scatter, outputs, inputs, options);
}

Handle Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  return passOn(&Gloo::alltoall, outputs, inputs, options);
}

Handle Backend::alltoall_base(at::Tensor& output, at::Tensor& input,
                              std::vector<int64_t>& outputSizes, std::vector<int64_t>& inputSizes,
                              const c10d::AllToAllOptions& options) {
  return passOn(&Gloo::alltoall_base, output, input, outputSizes, inputSizes, options);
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
