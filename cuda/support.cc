#include "support.h"

#include "context.h"
#include "launch.h"
#include "status.h"

namespace allfold::detail {

// Only CUDA knows all the rules on architectures, PTX and drivers, so it is asked to load a kernel.
bool kernelsRunOn(int gpu) noexcept try {
  const ContextScope scope(contextOn(gpu));
  checkCuda(loadOneKernel(), "load a kernel");
  return true;
} catch (...) {
  return false;
}

}  // namespace allfold::detail
