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

  /// Made by the calling thread, whose current stream the call is to follow. A communicator keeps
  /// to one GPU, so tensors on another are copied to `working` and back.
  Placement(c10::Device tensors, c10::Device working);

  c10::Device tensorDevice() const { return tensors_; }
  c10::Device workingDevice() const { return working_; }

  /// Makes the tensors' device current for good, on a thread of allfold's own. A new thread's is
  /// GPU 0, on which a future's callback or the end of an event would create a context.
  void bindThread() const;

  /// Any thread may run it, and keeps its device. All that `call` wrote is complete on return.
  void run(Communicator& communicator, c10::function_ref<void(Collectives&)> call) const;

 private:
  c10::Device tensors_;
  c10::Device working_;
  std::shared_ptr<c10::Event> inputsReady_;
};

}  // namespace allfold::pytorch
