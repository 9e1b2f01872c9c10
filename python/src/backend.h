// The c10d::Backend: decides which calls allfold runs, and passes the rest to the gloo backend.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/headeronly/version.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "session.h"

namespace allfold::pytorch {

/// It overrides the older names of methods that torch has renamed: the newer ones forward to them.
class Backend final : public c10d::Backend {
 public:
  using Handle = c10::intrusive_ptr<c10d::Work>;

  Backend(int rank, int size, std::shared_ptr<Session> session);
  ~Backend() override;

  const std::string& describe() const { return session_->description(); }

  Handle allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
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
  Handle barrier(const c10d::BarrierOptions& options) override;

  /// DistributedDataParallel takes its buckets from here if DDP_DISABLE_COMM_MEM is 0.
  at::Tensor allocateTensor(long count, at::TensorOptions options) override;
  bool supportsTensorAlloc(c10::DeviceIndex device) override { return device < 0; }

  /// In the place of allocateTensor(), for a rank whose arguments are bad. All ranks throw.
  void refuseAllocation(const std::string& reason);

  // The gloo backend's.
  Handle allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  Handle allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                             const c10d::AllgatherOptions& options) override;
  Handle gather(std::vector<Tensors>& outputs, Tensors& inputs,
                const c10d::GatherOptions& options) override;
  Handle scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                 const c10d::ScatterOptions& options) override;
  Handle alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override;
  Handle alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& outputSizes,
                       std::vector<int64_t>& inputSizes,
                       const c10d::AllToAllOptions& options) override;
  Handle send(Tensors& tensors, int receiver, int tag) override;
  Handle recv(Tensors& tensors, int sender, int tag) override;
  Handle recvAnysource(Tensors& tensors, int tag) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool waitForAll) override;
  c10::intrusive_ptr<Options> getBackendOptions() override;

  // NOLINTNEXTLINE(readability-const-return-type): torch's signature.
  const std::string getBackendName() const override { return "allfold"; }
  // Older versions split a backend once for each of its devices, on the same keys of the store.
  bool supportsSplitting() const override {
    return TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 216;
  }
  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) override;
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return calls_; }
  void enableCollectivesTiming() override {}
  void setTimeout(std::chrono::milliseconds timeout) override { session_->setTimeout(timeout); }
  void abort() override;
  void shutdown() override;

 private:
  using PassedWorks = std::vector<c10::weak_intrusive_ptr<c10d::Work>>;

  bool areOurs(at::TensorList tensors);
  bool isOneOfOurs(const Tensors& tensors);

  /// Runs `collective` of TensorCollectives, now or later. Only an asynchronous call copies the
  /// arguments. Callers must allocate nothing first, since a failure there would go unnoticed.
  template <typename CallOptions, typename Collective, typename... Arguments>
  Handle submit(const WorkInfo& info, const CallOptions& options, Collective collective,
                const Arguments&... arguments);

  /// Starts a collective of the gloo backend, and notes it for the next barrier to wait for.
  template <typename Collective, typename... Arguments>
  Handle passOn(Collective collective, Arguments&... arguments);

  template <typename Step>
  auto orFailGroup(Step step);

  /// Inside a catch block. It throws that exception as a Failure.
  [[noreturn]] void failGroup();

  void checkRefusalWasShared();

  std::shared_ptr<Session> session_;
  std::atomic<uint64_t> calls_ = 0;
  std::atomic<bool> refusedByGloo_ = false;  // Relaxed: it guards no data.
  std::mutex mutex_;
  PassedWorks passed_;
};

}  // namespace allfold::pytorch
