#pragma once

#include "context/context.h"
#include "run/memory_space.h"

namespace allfold::detail {

/// Runs steps on the CPU. It borrows scratch and threads when a call first needs them.
class HostMemory final : public MemorySpace {
 public:
  HostMemory(Pool<Workspace>& pool, ThreadBudget threads) : pool_(pool), threads_(threads) {}

  // If the output lies over the input, only steps on equal blocks are safe: they read a segment
  // before they write it. A message may arrive too early, and unequal blocks overlap at odd places.
  bool reaches(const Call& call, const Program& program) const override {
    if (call.aliased) {
      return !program.needsPlain && call.variable == nullptr && call.pattern().hasBlocks();
    }
    return !program.needsPlain || (call.plainInput() && call.plainOutput());
  }

  std::byte* reserve(size_t bytes) override {
    return bytes > 0 ? workspace().scratch.reserve(bytes) : nullptr;
  }
  void read(const Call& call, void* to, Slice slice) override { call.read(to, slice); }
  void write(const Call& call, Slice slice, const void* from) override { call.write(slice, from); }
  void run(const Call& call, const Reducer& reducer, const Operands& operands) override;

  /// At the end of a call. With `leaks`, a transport may still use the scratch.
  void giveBack(bool leaks = false) noexcept {
    if (std::exchange(borrowed_, false)) {
      if (leaks) {
        workspace_->scratch.leak();
      }
      Pool<Workspace>::giveBack(*workspace_);
    }
  }

 private:
  Workspace& workspace() {
    if (!borrowed_) {
      workspace_ = &pool_.borrow(workspace_, [](const Workspace& /*any*/) { return true; });
      borrowed_ = true;
    }
    return *workspace_;
  }

  Pool<Workspace>& pool_;
  ThreadBudget threads_;
  Pool<Workspace>::Item* workspace_ = nullptr;  // This call's, or the last one's.
  bool borrowed_ = false;
};

}  // namespace allfold::detail
