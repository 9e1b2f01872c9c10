// Picks the kernels for this CPU, once.
#include <allfold/reduce.h>

#ifdef ALLFOLD_NATIVE_FLOAT16
#include <cpuid.h>
#endif

#include "base/text.h"
#include "reduce/kernels.h"

namespace allfold {
namespace detail {
namespace {

#ifdef ALLFOLD_NATIVE_FLOAT16
bool hasNativeFloat16() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & bit_AVX512FP16) != 0;
}

// Only two operands: more need a float32 accumulator to round once.
template <auto kNative>
void useNative(ReducerTable& table, Op op) {
  Reducer& reducer = table[static_cast<size_t>(DataType::float16)][static_cast<size_t>(op)];
  static const Reducer::Kernel general = reducer.kernel(Form::element, Form::element);
  reducer.kernels[0][0] = [](const Reducer& self, void* out, const void* const* sources,
                             size_t sourceCount, size_t count) {
    if (sourceCount == 2) {
      kNative(out, sources[0], sources[1], count);
    } else {
      general(self, out, sources, sourceCount, count);
    }
  };
}
#endif

}  // namespace

KernelTable chooseKernels() {
  const Isa cap = isaCap();
  KernelTable table{};
  table.isa = fillHighwayTable(cap, table);
#ifdef ALLFOLD_NATIVE_FLOAT16
  if (table.isa == Isa::avx512 && cap >= Isa::avx512fp16 && hasNativeFloat16()) {
    table.isa = Isa::avx512fp16;
    useNative<sumNativeFloat16>(table.reducers, Op::sum);
    useNative<productNativeFloat16>(table.reducers, Op::product);
  }
#endif
  return table;
}

CopyKernel copyKernel() {
  return kernels().copy;
}

}  // namespace detail

std::string_view instructionSet() {
  return name(detail::kernels().isa);
}

}  // namespace allfold
