// Whether allfold or the gloo backend takes a group's CUDA tensors. Ranks that chose differently
// would wait for each other, so they choose together, once.
#pragma once

#include <atomic>
#include <optional>

namespace allfold::pytorch {

class GpuRoute {
 public:
  /// For a group in which some rank was built without CUDA.
  void chooseGloo() { gpu_.store(kGloo, std::memory_order_relaxed); }

  /// Collective, unless isChosen(). `gpu` is the device of this rank's first CUDA tensor.
  /// `onAllRanks` returns whether its argument is true on every rank. If either function throws,
  /// nothing is chosen.
  template <typename RunsOn, typename OnAllRanks>
  void choose(int gpu, RunsOn kernelsRunOn, OnAllRanks onAllRanks) {
    if (!isChosen()) {
      gpu_.store(onAllRanks(kernelsRunOn(gpu)) ? gpu : kGloo, std::memory_order_relaxed);
    }
  }

  bool isChosen() const { return gpu_.load(std::memory_order_relaxed) != kNotChosen; }

  /// The GPU on which allfold runs all this rank's CUDA calls. Empty if the gloo backend runs them,
  /// or before the choice.
  std::optional<int> gpu() const {
    const int chosen = gpu_.load(std::memory_order_relaxed);
    return chosen >= 0 ? std::optional(chosen) : std::nullopt;
  }

 private:
  static constexpr int kNotChosen = -1;
  static constexpr int kGloo = -2;

  std::atomic<int> gpu_ = kNotChosen;  // Relaxed: it guards no data.
};

}  // namespace allfold::pytorch
