// One handle for several calls.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <algorithm>
#include <vector>

namespace allfold::pytorch {

class JoinedWork final : public c10d::Work {
 public:
  JoinedWork(int rank, std::vector<c10::intrusive_ptr<c10d::Work>> parts)
      : c10d::Work(rank, c10d::OpType::COALESCED), parts_(std::move(parts)) {}

  bool isCompleted() override {
    return std::ranges::all_of(parts_, [](const auto& part) { return part->isCompleted(); });
  }

  // Waits for each part only once: a second wait for a send or receive of Gloo's would never end.
  bool wait(std::chrono::milliseconds timeout) override {
    for (; waited_ < parts_.size(); ++waited_) {
      if (!parts_[waited_]->wait(timeout)) {
        return false;
      }
    }
    return true;
  }

 private:
  std::vector<c10::intrusive_ptr<c10d::Work>> parts_;
  size_t waited_ = 0;
};

}  // namespace allfold::pytorch
