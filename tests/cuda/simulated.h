// For the tests that only the simulator can run.
#pragma once

#include <cuda.h>

#include "gpu.h"
#include "ranks/world.h"

namespace allfold::test {

using simulator::controls;

/// A context that the program made itself, current while it lives. The library has no memory in it
/// yet, and has opened no handles.
class OwnContext {
 public:
  explicit OwnContext(int gpu = 0) { cuCtxCreate(&handle_, 0, gpu); }
  OwnContext(const OwnContext&) = delete;
  OwnContext& operator=(const OwnContext&) = delete;
  ~OwnContext() { cuCtxDestroy(handle_); }

 private:
  CUcontext handle_ = nullptr;
};

class Simulated : public testing::Test {
 protected:
  void TearDown() override { controls() = {}; }

  static bool onOneHost(const Communicator& comm) {
    return comm.describe().find("on 1 host") != std::string::npos;
  }

  /// In the current context.
  static testing::AssertionResult sumsOnes(Communicator& comm, size_t count = 10'000) {
    const DeviceBytes data(bytesOf(std::vector<int64_t>(count, 1)));
    const size_t before = controls().bytesCopiedToHost;
    cuda::on(comm, nullptr).allreduce(data.data(), data.data(), count, {DataType::int64, Op::sum});
    staged = controls().bytesCopiedToHost - before >= count * sizeof(int64_t);
    return testing::AssertionResult(data.peek() ==
                                    bytesOf(std::vector<int64_t>(count, comm.size())));
  }

  /// Whether the last sumsOnes() went through the host.
  static inline bool staged = false;
};

}  // namespace allfold::test
