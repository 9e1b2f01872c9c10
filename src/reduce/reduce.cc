// The public reducers: argument checks in front of the kernels.
#include <allfold/reduce.h>

#include "base/buffer_checks.h"
#include "base/device_pointer.h"
#include "reduce/kernels.h"

namespace allfold {
namespace {

[[gnu::always_inline]] inline void checkedFold(const detail::Reducer& reducer, void* out,
                                               std::span<const void* const> sources, size_t count) {
  const size_t bytes = detail::checkedBytes(count, reducer.elementSize);
  detail::checkBuffer(out, bytes, "output");
  for (const void* source : sources) {
    detail::checkBuffer(source, bytes, "input");
    detail::checkOverlap(source, bytes, out, bytes, source == out);
  }
  if (count > 0 && detail::mayBeDeviceMemory(out)) [[unlikely]] {
    detail::checkOnHost(out, "output");
    for (const void* source : sources) {
      detail::checkOnHost(source, "input");
    }
  }
  reducer.fold(out, sources, count);
}

}  // namespace

void fold(detail::Output out, std::span<const void* const> sources, size_t count,
          const Reduction& reduction) {
  if (sources.empty()) {
    detail::refuse("fold needs at least one source");
  }
  detail::checkType(out.pointee, reduction);
  checkedFold(detail::Reducer::of(reduction, sources.size()), out.data, sources, count);
}

void combine(detail::Output out, detail::Input a, detail::Input b, size_t count, DataType type,
             Op op) {
  for (const detail::Pointee pointee : {out.pointee, a.pointee, b.pointee}) {
    detail::checkType(pointee, {type, op});
  }
  const std::array sources{a.data, b.data};
  checkedFold(detail::builtinReducer(type, op), out.data, sources, count);
}

}  // namespace allfold
