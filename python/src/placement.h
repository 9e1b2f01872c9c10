// Where a call's tensors live: the CPU, or a GPU and a place in one of its streams.
#pragma once

#include <allfold/communicator.h>

#include <c10/core/Device.h>
#include <c10/core/Event.h>
#include <c10/util/FunctionRef.h>

#include <memory>

namespace allfold::pytorch {

class Placement {
 public:
  static bool builtForCuda();
  static bool kernelsRunOn(int gpu);

  /// Construct it on the caller's thread: the call will be ordered after that thread's current
  /// stream. A communicator uses only one GPU, so tensors on another GPU are copied to `working`
  /// and back.
  Placement(c10::Device tensors, c10::Device working);

  c10::Device tensorDevice() const { return tensors_; }
  c10::Device workingDevice() const { return working_; }

  /// Makes the tensors' device current, and leaves it so. For allfold's own threads only. A new
  /// thread starts on GPU 0, where a future's callback or an event's destructor would create a CUDA
  /// context.
  void bindThread() const;

  /// Runs `call`, whose writes are all complete on return. Any thread may call this, and its
  /// current device is unchanged afterwards.
  void run(Communicator& communicator, c10::function_ref<void(Collectives&)> call) const;

 private:
  c10::Device tensors_;
  c10::Device working_;
  std::shared_ptr<c10::Event> inputsReady_;
};

}  // namespace allfold::pytorch
