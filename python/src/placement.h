// Where a call's tensors live: the CPU, or a GPU and a place in one of its streams.
#pragma once

#include <allfold/communicator.h>

#include <c10/core/Device.h>
#include <c10/core/Event.h>

#include <functional>
#include <memory>

namespace allfold::pytorch {

class Placement {
 public:
  /// Whether this build can reach the device's memory.
  static bool supports(c10::Device device);

  /// Made by the calling thread, whose current stream the call is to follow.
  explicit Placement(c10::Device device);

  /// Any thread may run it. All that `call` wrote is complete on return.
  void run(Communicator& communicator, const std::function<void(Collectives&)>& call) const;

 private:
  c10::Device device_;
  std::shared_ptr<c10::Event> inputsReady_;
};

}  // namespace allfold::pytorch
