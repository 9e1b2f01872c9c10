// Stands in for AMD's libamdhip64.so, and calls one array GPU memory. With EMPTY, it is a library
// that only has that name.
#include <array>
#include <cstdint>

extern "C" {

std::array<int, 64> fakeDeviceMemory;

#ifndef EMPTY
int hipPointerGetAttributes(void* attributes, const void* pointer) {
  constexpr int kDevice = 2;
  const bool inside =
      reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(fakeDeviceMemory.data()) <
      sizeof(fakeDeviceMemory);
  *static_cast<int*>(attributes) = inside ? kDevice : 0;
  return 0;
}
#endif

}  // extern "C"
