// A transport that needs no communicator of its own: each batch is an MPI_Ialltoallw on the
// program's. It serves for set-up on one host, and between hosts where none can safely be made.
#pragma once

#include <mpi.h>

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "base/transport.h"
#include "preload/program_comm.h"

namespace allfold::preload {

/// Set on the preload's own threads, which must never call MPI.
inline constinit thread_local bool onWorkerThread = false;

class CollectiveTransport final : public detail::Transport {
 public:
  explicit CollectiveTransport(const ProgramComm& comm);
  ~CollectiveTransport() override;

  /// Moves to another communicator with the same ranks.
  void bind(const ProgramComm& comm) { comm_ = &comm; }

  /// `check` is collective, and runs after all of a batch's allocations and before its start.
  void checkBeforeBatches(std::function<void()> check) { check_ = std::move(check); }

  std::string_view name() const override { return "MPI's collectives"; }
  bool isCollective() const override { return true; }
  void setIdle() override { idle_ = true; }
  bool isIdle() const { return idle_; }
  void post(std::span<const detail::Message> sends,
            std::span<const detail::Message> receives) override;
  bool test() override;
  int awaited() override { return Error::kNoRank; }
  void progress() override;
  bool abandon(int culprit) noexcept override;

 private:
  class Batch;
  class Side;

  void start(std::span<const detail::Message> sends, std::span<const detail::Message> receives);
  bool retire();

  const ProgramComm* comm_;
  std::function<void()> check_;
  std::array<std::unique_ptr<Batch>, kMaxBatches> batches_;
  bool idle_ = false;
  size_t posted_ = 0;
  size_t retired_ = 0;

  // A collective must know its sizes, so self-sized messages send their lengths ahead.
  std::vector<detail::Message> heldSends_;
  std::vector<detail::Message> heldReceives_;
};

}  // namespace allfold::preload
