// Stands in for libcuda.so.1, and calls one array GPU memory.
#include <array>
#include <cstdint>

extern "C" {

std::array<int, 64> fakeDeviceMemory;

// NOLINTNEXTLINE(readability-non-const-parameter): CUDA fixes the signature.
int cuPointerGetAttributes(unsigned count, int* attributes, void** values, uint64_t pointer) {
  constexpr int kMemoryType = 2;
  constexpr unsigned kDevice = 2;
  const bool inside =
      pointer - reinterpret_cast<uintptr_t>(fakeDeviceMemory.data()) < sizeof(fakeDeviceMemory);
  for (unsigned i = 0; i < count; ++i) {
    *static_cast<unsigned*>(values[i]) = inside && attributes[i] == kMemoryType ? kDevice : 0;
  }
  return 0;
}

}  // extern "C"
