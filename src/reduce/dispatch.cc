// Picks the kernels for this CPU, once.
#include <allfold/reduce.h>

#include <memory>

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

// Makes `reducer` use the native float16 kernel for two sources. More sources need a float32
// accumulator, so that the result is rounded only once.
template <auto kNative>
void useNative(Reducer& reducer) {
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

const KernelTable* chooseKernels() {
  const Isa cap = isaCap();
  auto table = std::make_unique<KernelTable>();
  table->isa = chooseTarget(cap);
  addCopyKernels(*table);
  addFoldKernels(*table);
  addFloat8Kernels(*table);
  addExactKernels(*table);
  addCodecs(*table);
  addLosslessCodecs(*table);
  addComposedReducers(*table);
#ifdef ALLFOLD_NATIVE_FLOAT16
  if (table->isa == Isa::avx512 && cap >= Isa::avx512fp16 && hasNativeFloat16()) {
    table->isa = Isa::avx512fp16;
    useNative<sumNativeFloat16>(table->at(DataType::float16, Op::sum));
    useNative<productNativeFloat16>(table->at(DataType::float16, Op::product));
  }
#endif
  return table.release();
}

void refusePair(DataType type, Op op) {
  if (static_cast<size_t>(type) >= kDataTypeCount || static_cast<size_t>(op) >= kOpCount) {
    refuse("type ", static_cast<int>(type), " with operation ", static_cast<int>(op),
           " is not a DataType with an Op");
  }
  refuse("the operation ", allfold::name(op), " has no meaning for ", allfold::name(type));
}

CopyKernel copyKernel() {
  return kernels().copy;
}

RowsKernel rowsKernel() {
  return kernels().copyRows;
}

bool usesAvx2() {
  return kernels().isa >= Isa::avx2;
}

}  // namespace detail

bool supports(DataType type, Op op) {
  const auto row = static_cast<size_t>(type);
  const auto column = static_cast<size_t>(op);
  return row < kDataTypeCount && column < kOpCount &&
         detail::kernels().reducers[row][column].elementSize > 0;
}

std::string_view instructionSet() {
  return name(detail::kernels().isa);
}

}  // namespace allfold
