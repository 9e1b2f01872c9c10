#include <stdexcept>

#include "gpu.h"

namespace bench::gpu {
namespace {

[[noreturn]] void refuse() {
  throw std::runtime_error(
      "cannot use a GPU: this build has no CUDA; configure it with -DALLFOLD_BENCH_CUDA=ON");
}

}  // namespace

std::string select(int /*rank*/) {
  refuse();
}
std::shared_ptr<std::byte> allocate(size_t /*bytes*/) {
  refuse();
}
std::shared_ptr<std::byte> allocatePinned(size_t /*bytes*/) {
  refuse();
}
void copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/) {
  refuse();
}
allfold::Collectives on(allfold::Communicator& /*comm*/) {
  refuse();
}

}  // namespace bench::gpu
