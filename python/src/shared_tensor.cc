#include "shared_tensor.h"

#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>

#include "comm/allocate.h"

namespace allfold::pytorch {

// The storage can be resized like any other, which moves it to ordinary memory.
at::Tensor emptyShared(int64_t count, const at::TensorOptions& options) {
  size_t bytes = 0;
  const bool isPossible = options.device().is_cpu() && count > 0 &&
                          !__builtin_mul_overflow(count, options.dtype().itemsize(), &bytes);
  detail::Mapping buffer = isPossible ? detail::offerSharedBuffer(bytes) : nullptr;
  if (!buffer) {
    return at::empty({count}, options);
  }
  std::byte* start = buffer.get();
  c10::DataPtr data(
      start, new detail::Mapping(std::move(buffer)),
      [](void* owner) { delete static_cast<detail::Mapping*>(owner); }, at::kCPU);
  const c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, std::move(data),
                             c10::GetCPUAllocator(), true);
  return at::empty({0}, options).set_(storage, 0, {count}, {1});
}

}  // namespace allfold::pytorch
