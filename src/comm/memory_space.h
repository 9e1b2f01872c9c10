// Where the executor keeps its buffers, and who folds them.
#pragma once

#include <span>

#include "base/memory.h"
#include "call/call.h"

namespace allfold::detail {

class MemorySpace {
 public:
  MemorySpace() = default;
  MemorySpace(const MemorySpace&) = delete;
  MemorySpace& operator=(const MemorySpace&) = delete;
  virtual ~MemorySpace() = default;

  /// Whether schedules can run on the caller's buffers. If not, segments are copied in and out.
  virtual bool reaches(const Call& call) const = 0;

  /// Growing drops the contents.
  virtual std::byte* reserve(size_t bytes) = 0;

  virtual void read(const Call& call, void* to, Slice slice) = 0;
  virtual void write(const Call& call, Slice slice, const void* from) = 0;
  virtual void fold(const Reducer& reducer, void* out, Form to, std::span<const void*> sources,
                    Form from, size_t count) = 0;

  /// After a round's folds.
  virtual void endRound() {}
};

class HostMemory final : public MemorySpace {
 public:
  bool reaches(const Call& call) const override { return call.plainInput() && call.plainOutput(); }
  std::byte* reserve(size_t bytes) override { return scratch_.reserve(bytes); }
  void read(const Call& call, void* to, Slice slice) override { call.read(to, slice); }
  void write(const Call& call, Slice slice, const void* from) override { call.write(slice, from); }
  void fold(const Reducer& reducer, void* out, Form to, std::span<const void*> sources, Form from,
            size_t count) override {
    reducer.fold(out, to, sources, from, count);
  }

  void leak() { scratch_.leak(); }

 private:
  Scratch scratch_;
};

}  // namespace allfold::detail
