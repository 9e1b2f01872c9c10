// Compiled, never run: the header-only parts are usable in device code and as kernel arguments.
#include <allfold/half.h>
#include <allfold/index.h>

template <typename T>
__global__ void useIndices(T* out, allfold::FastDivmod<T> by, allfold::DigitStepper<T> digits,
                           allfold::Partition parts) {
  const auto thread = static_cast<T>(threadIdx.x);
  allfold::DivmodStepper<T> stepper(thread, 32, allfold::FastDivmod<T>(out[0]));
  ++stepper;
  ++digits;
  const auto owned = parts.slice(parts.owner(threadIdx.x)).count;
  out[thread] = thread / by + thread % by + stepper.quotient() + digits.digit() +
                allfold::roundUp(thread, 8) + static_cast<T>(allfold::log2ceil(owned));
}

template __global__ void useIndices(int32_t*, allfold::FastDivmod<int32_t>,
                                    allfold::DigitStepper<int32_t>, allfold::Partition);
template __global__ void useIndices(uint32_t*, allfold::FastDivmod<uint32_t>,
                                    allfold::DigitStepper<uint32_t>, allfold::Partition);
template __global__ void useIndices(int64_t*, allfold::FastDivmod<int64_t>,
                                    allfold::DigitStepper<int64_t>, allfold::Partition);
template __global__ void useIndices(uint64_t*, allfold::FastDivmod<uint64_t>,
                                    allfold::DigitStepper<uint64_t>, allfold::Partition);

__global__ void useHalves(allfold::float16* a, allfold::bfloat16* b) {
  *a = allfold::float16(static_cast<float>(*b));
  *b = allfold::bfloat16(static_cast<float>(a[1]));
}
