// Compiled, never run: the header-only parts are usable in device code and as kernel arguments.
#include <allfold/half.h>
#include <allfold/index.h>
#include <allfold/scalar.h>

#include <complex>
#include <cuda/std/complex>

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

template <typename... Types>
__global__ void useReals(Types*... values) {
  using namespace allfold::scalar;
  const auto use = []<typename T>(T* x) {
    x[0] = max(floorDivide(x[1], x[2]), min(remainder(x[1], x[2]), multiply(abs(x[3]), x[4])));
    if constexpr (Integer<T>) {
      x[5] = allfold::scalar::pow(x[1], threadIdx.x);
    } else if (!equalOrBothNan(x[0], x[1])) {
      x[5] = allfold::scalar::pow(x[1], x[2]);
    }
  };
  (use(values), ...);
}
template __global__ void useReals(int8_t*, uint16_t*, int32_t*, uint64_t*, float*, double*,
                                  allfold::float16*, allfold::bfloat16*, allfold::float8_e4m3fn*,
                                  allfold::float8_e5m2*);

template <typename Z>
__host__ __device__ Z useComplex(Z a, Z b) {
  namespace scalar = allfold::scalar;
  const bool ordered = scalar::less(a, b) || scalar::greaterEqual(a, b) || scalar::abs(a) > 1;
  return ordered ? scalar::divide(scalar::max(a, b), b) : scalar::pow(a, b);
}

__global__ void useComplexOnDevice(cuda::std::complex<float>* x, cuda::std::complex<double>* y) {
  x[0] = useComplex(x[1], x[2]);
  y[0] = useComplex(y[1], y[2]);
}

std::complex<double> useComplexOnHost(std::complex<double> z) {
  return useComplex(z, z);
}
