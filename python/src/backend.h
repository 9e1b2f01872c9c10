// The c10d::Backend: decides which calls allfold runs, and passes the rest to the gloo backend.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <atomic>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include "origin.h"
#include "session.h"

namespace allfold::pytorch {

/// It overrides the older names of methods that torch has renamed: the newer ones forward to them.
class Backend final : public c10d::Backend {
 public:
  using Handle = c10::intrusive_ptr<c10d::Work>;

  Backend(int rank, Origin origin, std::shared_ptr<Session> session);
  ~Backend() override;

  std::string describe() const { return session()->description(); }
  std::shared_ptr<Session> session() const { return session_; }

  /// Makes it the backend whose end prints the job's report, if there is to be one.
  void markAsDefault() { printsReport_ = true; }

  /// Collective, but it waits for other ranks only briefly. It does nothing the second time.
  void printReport(bool waits) noexcept;

  /// A blocking call with no Work, for the operators.
  void run(detail::Collective collective, const Session::CallOptions& options,
           c10::function_ref<void(const ArgumentChecks&)> check,
           c10::function_ref<Session::Body> body);

  /// An asynchronous call that writes `output`.
  Handle start(detail::Collective collective, const at::Tensor& output,
               const std::function<Session::Body>& body);

  Handle allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  Handle allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  Handle allreduce_coalesced(Tensors& tensors,
                             const c10d::AllreduceCoalescedOptions& options) override;
  Handle reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
  Handle broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  Handle allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                   const c10d::AllgatherOptions& options) override;
  Handle _allgather_base(at::Tensor& output, at::Tensor& input,
                         const c10d::AllgatherOptions& options) override;
  Handle allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::AllgatherOptions& options) override;
  Handle reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                        const c10d::ReduceScatterOptions& options) override;
  Handle _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& options) override;
  Handle reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::ReduceScatterOptions& options) override;
  Handle gather(std::vector<Tensors>& outputs, Tensors& inputs,
                const c10d::GatherOptions& options) override;
  Handle scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                 const c10d::ScatterOptions& options) override;
  Handle alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override;
  Handle alltoall_base(at::Tensor& output, at::Tensor& input, Rows& outputRows, Rows& inputRows,
                       const c10d::AllToAllOptions& options) override;
#ifdef ALLFOLD_TORCH_HAS_gather_into_tensor
  Handle gather_into_tensor(at::Tensor& output, at::Tensor& input,
                            const c10d::GatherOptions& options) override;
#endif
  Handle barrier(const c10d::BarrierOptions& options) override;

  /// The calls in between start as they come. The Work at the end stands for them all.
  void startCoalescing() override;
  Handle endCoalescing() override;

  /// Whether allfold takes calls on them, and does not pass those on.
  bool areOurs(at::TensorList tensors) const;

  /// An asynchronous allreduce of a tensor that it takes. `residual` is as in CallCompression.
  Handle averageCompressed(const at::Tensor& tensor, std::string_view compression,
                           const std::optional<at::Tensor>& residual);

  /// DistributedDataParallel takes its buckets from here if DDP_DISABLE_COMM_MEM is 0.
  at::Tensor allocateTensor(long count, at::TensorOptions options) override;
  bool supportsTensorAlloc(c10::DeviceIndex device) override { return device < 0; }

  /// Collective, as Communicator::allocate().
  at::Tensor sharedZeros(int64_t count, at::ScalarType dtype);

  /// In the place of sharedZeros(), for a rank whose arguments are bad. All ranks throw.
  void refuseAllocation(const std::string& reason);

  /// The gloo backend runs it.
  Handle allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                             const c10d::AllgatherOptions& options) override;

  Handle send(Tensors& tensors, int receiver, int tag) override;
  Handle recv(Tensors& tensors, int sender, int tag) override;
  Handle recvAnysource(Tensors& tensors, int tag) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool waitForAll) override;

  /// What Python takes for the gloo backend's options, which it may change. The GIL guards them.
  c10::intrusive_ptr<Options> glooOptions;

  /// Throws once the backend has been shut down.
  Origin origin() const;

#ifdef ALLFOLD_TORCH_HAS_getBackendOptions
  c10::intrusive_ptr<Options> getBackendOptions() override;
#endif

  // NOLINTNEXTLINE(readability-const-return-type): torch's signature.
  const std::string getBackendName() const override { return "allfold"; }
#ifdef ALLFOLD_TORCH_HAS_split
  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) override;
  c10::intrusive_ptr<c10d::Backend> merge(const c10::intrusive_ptr<c10d::Store>& store,
                                          const c10::intrusive_ptr<Options>& options,
                                          const int& rank, const int& size) override;
#endif
#ifdef ALLFOLD_TORCH_HAS_shrink
  bool supportsShrinking() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<int64_t>& excluded, int flags,
                                           const c10::intrusive_ptr<Options>& options) override;
#endif
#ifdef ALLFOLD_TORCH_HAS_reconfigure
  bool supportsReconfigure() const override { return true; }
  c10d::ReconfigureHandle get_reconfigure_handle() const override;
  Handle reconfigure(const c10d::ReconfigureOptions& options) override;
#endif
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return calls_; }
  void enableCollectivesTiming() override {}
#ifdef ALLFOLD_TORCH_HAS_setTimeout
  void setTimeout(std::chrono::milliseconds timeout) override { session()->setTimeout(timeout); }
#endif
  c10d::ErrorType getError() override;
  void abort() override;
  void shutdown() override;

 private:
  using PassedWorks = std::vector<c10::weak_intrusive_ptr<c10d::Work>>;

  bool isOneOfOurs(const Tensors& tensors) const;
  bool areOurs(const std::vector<Tensors>& lists) const;

  /// Runs `check` of ArgumentChecks now, and `collective` of TensorCollectives now or later. Only
  /// an asynchronous call copies the arguments. Callers must allocate nothing first, since a
  /// failure there would go unnoticed.
  template <typename CallOptions, typename Check, typename Collective, typename... Arguments>
  Handle submit(const WorkInfo& info, const CallOptions& options, Check check,
                Collective collective, const Arguments&... arguments);

  /// If `check` finds a fault, it throws, and the other ranks' calls end with the same error.
  void checkArguments(detail::Collective collective, bool blocks,
                      c10::function_ref<void(const ArgumentChecks&)> check);

  /// Starts a collective of the gloo backend, and notes it for the next barrier to wait for.
  template <typename Collective, typename... Arguments>
  Handle passOn(std::string_view name, Collective collective, Arguments&... arguments);

  /// Notes the work if calls are being coalesced, and says whether they are.
  bool coalesces(const Handle& work);

  Handle startWithPeer(c10d::OpType type, Tensors& tensors, int peer, int tag);

  template <typename Step>
  auto orFailGroup(Step step);

  /// Inside a catch block. It throws that exception as a Failure.
  [[noreturn]] void failGroup() const;

  void checkRefusalWasShared();

  std::atomic<std::shared_ptr<Session>> session_;  // reconfigure() replaces it.
  uint32_t token_ = std::random_device()();        // Tells a process from one that takes its place.
  int64_t uuid_ = -1;                              // Of the last reconfigure().
  std::atomic<uint64_t> calls_ = 0;
  std::atomic<bool> refusedByGloo_ = false;  // Relaxed: it guards no data.
  std::atomic<bool> coalescing_ = false;     // Relaxed: likewise.
  std::atomic<bool> printsReport_ = false;
  mutable std::mutex mutex_;  // For the following.
  Origin origin_;
  PassedWorks passed_;
  std::vector<Handle> coalesced_;
};

}  // namespace allfold::pytorch
