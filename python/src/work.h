// The handle that a collective returns.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <exception>
#include <vector>

namespace allfold::pytorch {

class Work final : public c10d::Work {
 public:
  /// `title` is for the profiler.
  Work(int rank, c10d::OpType type, const char* title, uint64_t sequence,
       std::vector<at::Tensor> outputs);

  /// Runs the future's callbacks, and then wakes those who wait.
  void complete(const std::exception_ptr& error) noexcept;

  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  uint64_t getSequencenumber() const override { return sequence_; }

 private:
  void fulfil(c10::ivalue::Future& future) const;

  uint64_t sequence_;
  std::vector<at::Tensor> outputs_;
  bool settled_ = false;
  std::exception_ptr error_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;  // Made on demand: most calls need none.
};

}  // namespace allfold::pytorch
