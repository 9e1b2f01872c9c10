#include "backend.h"

#include <ATen/ops/view_as_real.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <functional>

#include "base/settings.h"
#include "base/text.h"
#include "call/pattern.h"
#include "failure.h"
#include "gil.h"
#include "shared_tensor.h"

namespace allfold::pytorch {
namespace {

using c10d::OpType;
using Gloo = c10d::Backend;
using Handle = Backend::Handle;
using Kind = detail::Collective;
using Checks = ArgumentChecks;
using Calls = TensorCollectives;

/// The tensors in an argument of a call.
template <typename Argument>
Tensors tensorsIn(const Argument& argument) {
  if constexpr (std::is_same_v<Argument, std::vector<Tensors>>) {
    Tensors all;
    for (const Tensors& list : argument) {
      all.insert(all.end(), list.begin(), list.end());
    }
    return all;
  } else if constexpr (std::is_convertible_v<Argument, at::TensorList>) {
    return at::TensorList(argument).vec();
  } else {
    return {};
  }
}

bool isOneSparse(const Tensors& tensors) {
  return tensors.size() == 1 && tensors.front().is_sparse() && tensors.front().is_cpu();
}

c10::Device deviceOf(const WorkInfo& info) {
  const at::TensorList tensors = info.outputs.empty() ? info.inputs : info.outputs;
  return tensors.empty() ? c10::Device(at::kCPU) : tensors.front().device();
}

// Torch 2.7 does not always say. It then waits for the Work, which runs a small call itself.
template <typename Options>
bool isAsync(const Options& options) {
  if constexpr (requires { options.asyncOp; }) {
    return options.asyncOp;
  }
  return true;
}

// Torch's events switch back to the current GPU in a way that creates a context on it.
c10::OptionalDeviceGuard onOwnDevice(c10::Device device) {
  return c10::OptionalDeviceGuard(device.is_cpu() ? std::nullopt : std::optional(device));
}

// The gloo backend writes these calls' outputs with torch's own operators, so autograd refuses to
// use a value that it had saved in one. The others write to memory directly, as NCCL's all do.
template <typename Options>
bool changesVersions(OpType type, const Options& options) {
  if constexpr (requires { options.reduceOp; }) {
    if (type == OpType::ALLREDUCE) {
      return options.reduceOp == c10d::ReduceOp::AVG;
    }
  }
  return type != OpType::REDUCE && type != OpType::BROADCAST && type != OpType::SCATTER &&
         type != OpType::ALLTOALL_BASE;
}

void bumpVersions(at::TensorList tensors) {
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined() && !tensor.is_inference()) {
      tensor.unsafeGetTensorImpl()->bump_version();
    }
  }
}

}  // namespace

Backend::Backend(int rank, Origin origin, std::shared_ptr<Session> session)
    : c10d::Backend(rank, static_cast<int>(origin.globalRanks.size())),
      session_(std::move(session)),
      origin_(std::move(origin)) {
  init();
}

Backend::~Backend() {
  if (session()->inForkedChild()) {
    // Its threads are not here to be joined, and its epoll instance is still the parent's.
    session()->keepForEver();
  } else {
    shutdown();
  }
}

c10d::ErrorType Backend::getError() {
  const WithoutGil released;
  const std::optional<ErrorCode> code = session()->error();
  if (!code) {
    return c10d::ErrorType::SUCCESS;
  }
  if (code == ErrorCode::timeout) {
    return c10d::ErrorType::TIMEOUT;
  }
  return code == ErrorCode::remote ? c10d::ErrorType::REMOTE_ERROR : c10d::ErrorType::COMM_ERROR;
}

void Backend::abort() {
  const WithoutGil released;
  session()->abort();
}

void Backend::shutdown() {
  const WithoutGil released;
  session()->close();
  if (!session()->inForkedChild()) {
    printReport(true);
    const std::scoped_lock lock(mutex_);
    origin_.store.reset();
  }
}

void Backend::printReport(bool waits) noexcept {
  const std::shared_ptr<Session> current = session();
  if (current->report() && !current->inForkedChild() && printsReport_.exchange(false)) {
    std::unique_lock lock(mutex_);
    const c10::intrusive_ptr<c10d::Store> store = origin_.store;
    lock.unlock();
    printJobsReport(*current->report(), *store, current->members(), rank_, size_,
                    waits && !current->hasFailed());
  }
}

bool Backend::areOurs(at::TensorList tensors) const {
  return std::ranges::all_of(tensors, [&](const at::Tensor& tensor) {
    return tensor.layout() == at::kStrided && !tensor.is_quantized() &&
           (tensor.is_cpu() || session()->takes(tensor.device()));
  });
}

bool Backend::areOurs(const std::vector<Tensors>& lists) const {
  return std::ranges::all_of(lists, [&](const Tensors& list) { return areOurs(list); });
}

// Several tensors for each rank are a form that only the gloo backend has.
bool Backend::isOneOfOurs(const Tensors& tensors) const {
  return tensors.size() == 1 && areOurs(tensors);
}

// The other ranks are making this call. If this one went on, its next call would meet that one.
void Backend::failGroup() const {
  {
    const WithoutGil released;
    session()->failCall();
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
    session()->run(
        [](TensorCollectives& all) { all.compare(TensorCollectives::Topic::refusal, 0); }, {});
  } catch (const Failure& failure) {
    session()->failCall();
    if (failure.code() != ErrorCode::mismatch) {
      throw;
    }
    throw Failure(Error(ErrorCode::system,
                        "the gloo backend refused this rank's last call, which other ranks made",
                        rank_));
  }
}

void Backend::checkArguments(Kind collective, bool blocks,
                             c10::function_ref<void(const ArgumentChecks&)> check) {
  checkRefusalWasShared();
  std::string reason;
  try {
    check({rank_, size_});
    return;
  } catch (const Error& error) {
    if (detail::isOutOfMemory(error)) {
      throw;
    }
    reason = reasonIn(error.what());
  } catch (const c10::Error& error) {
    if (isOutOfMemory(error)) {
      throw;  // No fault of the arguments.
    }
    reason = error.what_without_backtrace();
  }
  const Failure failure(Error(
      ErrorCode::invalidArgument,
      detail::concat("on rank ", rank_, ", ", detail::name(collective), ": ", reason), rank_));
  const auto tellAll = [=](Calls& all) { all.refuseOnAllRanks(collective, reason); };
  blocks ? session()->run(tellAll, {}) : session()->start(tellAll, {}, {});
  throw Failure(failure);
}

void Backend::run(Kind collective, const Session::CallOptions& options,
                  c10::function_ref<void(const ArgumentChecks&)> check,
                  c10::function_ref<Session::Body> body) {
  orFailGroup([&] {
    checkArguments(collective, true, check);
    const auto guard = onOwnDevice(options.device);
    ++calls_;
    session()->run(body, options);
  });
}

template <typename CallOptions, typename Check, typename Collective, typename... Arguments>
Handle Backend::submit(const WorkInfo& info, const CallOptions& options, Check check,
                       Collective collective, const Arguments&... arguments) {
  return orFailGroup([&]() -> Handle {
    checkArguments(info.collective, !isAsync(options),
                   [&](const Checks& checks) { std::invoke(check, checks, arguments...); });
    if (changesVersions(info.type, options)) {
      bumpVersions(info.outputs);
    }
    Session::CallOptions how{.device = deviceOf(info),
                             .timeout = options.timeout,
                             .bytes = std::max(bytesOf(info.inputs), bytesOf(info.outputs)),
                             .name = info.title + std::string_view("allfold:").size()};
    if (info.type == OpType::BARRIER) {
      how.completion = CallQueue::Completion::afterEarlier;
    }
    const auto guard = onOwnDevice(how.device);
    if (isAsync(options)) {
      auto work = c10::make_intrusive<AsyncWork>(rank_, ++calls_, info, session()->queue());
      session()->start([=](Calls& all) { std::invoke(collective, all, arguments...); }, how, work);
      coalesces(work);
      return work;
    }
    // The caller is about to wait, so it saves two trips between threads.
    auto work = c10::make_intrusive<Work>(rank_, ++calls_, info);
    session()->run([&](Calls& all) { std::invoke(collective, all, arguments...); }, how);
    work->complete(nullptr);
    return work;
  });
}

template <typename Collective, typename... Arguments>
Handle Backend::passOn(std::string_view name, Collective collective, Arguments&... arguments) {
  const GlooGroup gloo = orFailGroup([&] {
    const WithoutGil released;
    checkRefusalWasShared();
    return session()->glooInOrder();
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
    if (const std::shared_ptr<detail::Report> report = session()->report()) {
      reportPassedOn(report, name, {tensorsIn(arguments)...}, *work);
    }
    coalesces(work);
    const std::scoped_lock lock(mutex_);
    std::erase_if(passed_, [](const auto& entry) { return entry.expired(); });
    passed_.emplace_back(work);
  });
  return work;
}

Handle Backend::start(Kind collective, const at::Tensor& output,
                      const std::function<Session::Body>& body) {
  return submit(
      {collective, OpType::ALLREDUCE, "allfold:all_reduce", output, output},
      c10d::AllreduceOptions(), [](const Checks& /*checks*/) {}, body);
}

Handle Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  if (isOneSparse(tensors)) {
    return submit(
        {Kind::allreduce, OpType::_ALLREDUCE_SPARSE, "allfold:sparse_all_reduce", tensors, tensors},
        options, &Checks::allreduceSparse, &Calls::allreduceSparse, tensors[0], options.reduceOp);
  }
  if (!isOneOfOurs(tensors)) {
    return passOn("all_reduce", &Gloo::allreduce, tensors, options);
  }
  return submit({Kind::allreduce, OpType::ALLREDUCE, "allfold:all_reduce", tensors, tensors},
                options, &Checks::allreduce, &Calls::allreduce, tensors[0], options.reduceOp);
}

Handle Backend::averageCompressed(const at::Tensor& tensor, std::string_view compression,
                                  const std::optional<at::Tensor>& residual) {
  return submit({Kind::allreduce, OpType::ALLREDUCE, "allfold:all_reduce", tensor, tensor},
                c10d::AllreduceOptions(), &Checks::averageCompressed, &Calls::averageCompressed,
                tensor, detail::parseCompression(compression), residual);
}

Handle Backend::allreduce_coalesced(Tensors& tensors,
                                    const c10d::AllreduceCoalescedOptions& options) {
  if (!areOurs(tensors)) {
    return passOn("all_reduce_coalesced", &Gloo::allreduce_coalesced, tensors, options);
  }
  return submit({Kind::fusedAllreduce, OpType::ALLREDUCE_COALESCED, "allfold:all_reduce_coalesced",
                 tensors, tensors},
                options, &Checks::allreduceCoalesced, &Calls::allreduceCoalesced, tensors,
                options.reduceOp);
}

Handle Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  if (!isOneOfOurs(tensors)) {
    return passOn("reduce", &Gloo::reduce, tensors, options);
  }
  return submit({Kind::reduce, OpType::REDUCE, "allfold:reduce", tensors, tensors}, options,
                &Checks::reduce, &Calls::reduce, tensors[0], options.reduceOp,
                Root{options.rootRank, options.rootTensor});
}

Handle Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  if (!isOneOfOurs(tensors)) {
    return passOn("broadcast", &Gloo::broadcast, tensors, options);
  }
  return submit({Kind::broadcast, OpType::BROADCAST, "allfold:broadcast", tensors, tensors},
                options, &Checks::broadcast, &Calls::broadcast, tensors[0],
                Root{options.rootRank, options.rootTensor});
}

Handle Backend::allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                          const c10d::AllgatherOptions& options) {
  if (!isOneOfOurs(inputs) || outputs.size() != 1 || !areOurs(outputs[0])) {
    return passOn("all_gather", &Gloo::allgather, outputs, inputs, options);
  }
  return submit({Kind::allgather, OpType::ALLGATHER, "allfold:all_gather", inputs, outputs[0]},
                options, &Checks::allgatherList, &Calls::allgatherList, outputs[0], inputs[0]);
}

Handle Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                const c10d::AllgatherOptions& options) {
  if (!areOurs(output) || !areOurs(input)) {
    return passOn("all_gather", &Gloo::_allgather_base, output, input, options);
  }
  return submit({Kind::allgather, OpType::_ALLGATHER_BASE, "allfold:all_gather", input, output},
                options, &Checks::allgather, &Calls::allgather, output, input);
}

Handle Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                const c10d::AllgatherOptions& options) {
  if (!areOurs(outputs) || !areOurs(inputs)) {
    return passOn("all_gather_coalesced", &Gloo::allgather_into_tensor_coalesced, outputs, inputs,
                  options);
  }
  return submit(
      {Kind::allgather, OpType::COALESCED, "allfold:all_gather_coalesced", inputs, outputs},
      options, &Checks::allgatherCoalesced, &Calls::allgatherCoalesced, outputs, inputs);
}

Handle Backend::reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                               const c10d::ReduceScatterOptions& options) {
  if (!isOneOfOurs(outputs) || inputs.size() != 1 || !areOurs(inputs[0])) {
    return passOn("reduce_scatter", &Gloo::reduce_scatter, outputs, inputs, options);
  }
  return submit(
      {Kind::reduceScatter, OpType::REDUCE_SCATTER, "allfold:reduce_scatter", inputs[0], outputs},
      options, &Checks::reduceScatterList, &Calls::reduceScatterList, outputs[0], inputs[0],
      options.reduceOp);
}

Handle Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                     const c10d::ReduceScatterOptions& options) {
  if (!areOurs(output) || !areOurs(input)) {
    return passOn("reduce_scatter", &Gloo::_reduce_scatter_base, output, input, options);
  }
  return submit(
      {Kind::reduceScatter, OpType::_REDUCE_SCATTER_BASE, "allfold:reduce_scatter", input, output},
      options, &Checks::reduceScatter, &Calls::reduceScatter, output, input, options.reduceOp);
}

Handle Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                const c10d::ReduceScatterOptions& options) {
  if (!areOurs(outputs) || !areOurs(inputs)) {
    return passOn("reduce_scatter_coalesced", &Gloo::reduce_scatter_tensor_coalesced, outputs,
                  inputs, options);
  }
  return submit(
      {Kind::reduceScatter, OpType::COALESCED, "allfold:reduce_scatter_coalesced", inputs, outputs},
      options, &Checks::reduceScatterCoalesced, &Calls::reduceScatterCoalesced, outputs, inputs,
      options.reduceOp);
}

Handle Backend::gather(std::vector<Tensors>& outputs, Tensors& inputs,
                       const c10d::GatherOptions& options) {
  if (!isOneOfOurs(inputs) || !areOurs(outputs)) {
    return passOn("gather", &Gloo::gather, outputs, inputs, options);
  }
  return submit({Kind::gather, OpType::GATHER, "allfold:gather", inputs, firstOf(outputs)}, options,
                &Checks::gatherList, &Calls::gatherList, outputs, inputs[0],
                Root{options.rootRank});
}

#ifdef ALLFOLD_TORCH_HAS_gather_into_tensor
Handle Backend::gather_into_tensor(at::Tensor& output, at::Tensor& input,
                                   const c10d::GatherOptions& options) {
  if (!areOurs(input)) {
    return passOn("gather", &Gloo::gather_into_tensor, output, input, options);
  }
  return submit({Kind::gather, OpType::GATHER, "allfold:gather", input, output}, options,
                &Checks::gather, &Calls::gather, output, input, Root{options.rootRank});
}
#endif

Handle Backend::scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                        const c10d::ScatterOptions& options) {
  if (!isOneOfOurs(outputs) || !areOurs(inputs)) {
    return passOn("scatter", &Gloo::scatter, outputs, inputs, options);
  }
  return submit({Kind::scatter, OpType::SCATTER, "allfold:scatter", firstOf(inputs), outputs},
                options, &Checks::scatterList, &Calls::scatterList, outputs[0], inputs,
                Root{options.rootRank});
}

Handle Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  if (!areOurs(outputs) || !areOurs(inputs)) {
    return passOn("all_to_all", &Gloo::alltoall, outputs, inputs, options);
  }
  return submit({Kind::alltoall, OpType::ALLTOALL, "allfold:all_to_all", inputs, outputs}, options,
                &Checks::alltoallList, &Calls::alltoallList, outputs, inputs);
}

Handle Backend::alltoall_base(at::Tensor& output, at::Tensor& input, Rows& outputRows,
                              Rows& inputRows, const c10d::AllToAllOptions& options) {
  if (!areOurs(output) || !areOurs(input)) {
    return passOn("all_to_all", &Gloo::alltoall_base, output, input, outputRows, inputRows,
                  options);
  }
  return submit({Kind::alltoall, OpType::ALLTOALL_BASE, "allfold:all_to_all", input, output},
                options, &Checks::alltoall, &Calls::alltoall, output, input, outputRows, inputRows);
}

// As the gloo backend's does, it completes the collectives that came before it.
Handle Backend::barrier(const c10d::BarrierOptions& options) {
  std::unique_lock lock(mutex_);
  const PassedWorks earlier = std::exchange(passed_, {});
  lock.unlock();
  const auto afterGloo = [session = session().get()](TensorCollectives& all,
                                                     const PassedWorks& works) {
    for (const auto& entry : works) {
      if (const Handle work = entry.lock(); work && !work->isCompleted()) {
        session->awaitGloo(*work);
      }
    }
    all.barrier();
  };
  return submit(
      {Kind::barrier, OpType::BARRIER, "allfold:barrier"}, options,
      [](const Checks&, const PassedWorks&) {}, afterGloo, earlier);
}

at::Tensor Backend::allocateTensor(long count, at::TensorOptions options) {
  at::Tensor tensor = emptyShared(count, options);
#ifdef ALLFOLD_TORCH_HAS_is_complex_bucket
  // DDP expects a complex bucket as reals, but makes that view only of those that it allocates
  // itself.
  if (tensor.is_complex()) {
    return at::view_as_real(tensor).view(-1);
  }
#endif
  return tensor;
}

at::Tensor Backend::sharedZeros(int64_t count, at::ScalarType dtype) {
  const WithoutGil released;
  at::Tensor tensor;
  orFailGroup([&] {
    session()->run([&](TensorCollectives& all) { tensor = all.allocate(count, dtype); }, {});
  });
  return tensor;
}

void Backend::refuseAllocation(const std::string& reason) {
  const WithoutGil released;
  orFailGroup([&] {
    session()->run(
        [&](TensorCollectives& all) { all.refuseOnAllRanks(detail::Collective::allocate, reason); },
        {});
  });
}

Handle Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return isOneSparse(tensors)
             ? allreduce(tensors, options)
             : passOn("sparse_all_reduce", &Gloo::allreduce_sparse, tensors, options);
}

Handle Backend::allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                                    const c10d::AllgatherOptions& options) {
  return passOn("all_gather_coalesced", &Gloo::allgather_coalesced, outputs, inputs, options);
}

#ifdef ALLFOLD_TORCH_HAS_getBackendOptions
c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
  auto options = c10::make_intrusive<Options>(getBackendName(), session()->timeout());
  const std::scoped_lock lock(mutex_);
  options->group_name = origin_.name;
  options->global_ranks_in_group = origin_.globalRanks;
  return options;
}
#endif

}  // namespace allfold::pytorch
