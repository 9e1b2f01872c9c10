// The GPUs of one host, as a memory space and a transport for the executor.
//
// Segments are copied into a workspace that every rank has mapped. A message then carries only the
// offset of its data: a fold reads the data in the sender's workspace, and data that no fold reads
// is copied. All waiting is done on the CPU, so ranks can share a GPU. The sender's folds must not
// overwrite data that it has sent, which holds for the hierarchical schedules.
#pragma once

#include <vector>

#include "device/buffers.h"
#include "device/staging.h"
#include "run/executor.h"

namespace allfold::detail {

// NOLINTNEXTLINE(misc-multiple-inheritance): both are interfaces, with a few defaults.
class PeerMemory final : public MemorySpace, public Transport {
 public:
  /// `workspaces` are by rank. `perform` runs the host collectives that exchange the offsets.
  PeerMemory(Device& device, std::vector<const std::byte*> workspaces, int rank,
             const Perform& perform, const WaitPolicy& policy);

  /// When it returns, no peer is reading this rank's workspace any more. The output is complete
  /// only after finishWork().
  void perform(const Call& call, const DeviceBuffers& buffers, const Reduction& reduction);
  void finishWork();

  bool reaches(const Call& /*call*/, const Program& /*program*/) const override { return false; }
  std::byte* reserve(size_t bytes) override;
  void read(const Call& call, void* to, Slice slice) override;
  void write(const Call& call, Slice slice, const void* from) override;
  void run(const Call& call, const Reducer& reducer, const Operands& operands) override;
  void endRound() override;

  std::string_view name() const override { return "CUDA IPC"; }
  bool isCollective() const override { return true; }
  void post(std::span<const Message> sends, std::span<const Message> receives) override;
  bool test() override { return true; }
  int awaited() override { return Error::kNoRank; }
  bool abandon(int /*culprit*/) noexcept override { return true; }

 private:
  struct Notice {
    uint64_t offset;
    double factor;
  };

  struct Arrival {
    Message message;
    const std::byte* source;  // The data in the peer's workspace. Null once a fold has read it.
  };

  Device& device_;
  std::vector<const std::byte*> workspaces_;
  const Perform& onHost_;
  const WaitPolicy& policy_;
  Topology topology_;  // Each rank counts as its own host, so that all transfers are messages.
  ProgramCache programs_;
  Executor executor_;
  bool working_ = false;  // Whether the device has work that has not been waited for.

  const Call* call_ = nullptr;
  const DeviceBuffers* buffers_ = nullptr;
  const Reduction* reduction_ = nullptr;
  std::vector<double> factors_;  // factors_, told_ and heard_ are indexed by rank.
  std::vector<Notice> told_;
  std::vector<Notice> heard_;
  std::vector<Arrival> arrivals_;
};

}  // namespace allfold::detail
