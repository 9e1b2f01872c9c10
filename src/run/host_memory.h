#pragma once

#include "base/scratch.h"
#include "base/thread_pool.h"
#include "run/memory_space.h"

namespace allfold::detail {

class HostMemory final : public MemorySpace {
 public:
  explicit HostMemory(ThreadBudget threads) : threads_(threads) {}

  // A step reads its input before a later one writes the output, but a message need not. And blocks
  // of unequal lengths overlap at odd places.
  bool reaches(const Call& call, const Program& program) const override {
    if (call.aliased) {
      return !program.needsPlain && call.variable == nullptr;
    }
    return !program.needsPlain || (call.plainInput() && call.plainOutput());
  }

  std::byte* reserve(size_t bytes) override { return scratch_.reserve(bytes); }
  void read(const Call& call, void* to, Slice slice) override { call.read(to, slice); }
  void write(const Call& call, Slice slice, const void* from) override { call.write(slice, from); }
  void run(const Call& call, const Reducer& reducer, const Operands& operands) override;

  void leak() { scratch_.leak(); }

 private:
  Scratch scratch_;
  ThreadPool threads_;
};

}  // namespace allfold::detail
