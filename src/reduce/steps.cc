// The kernels of a reducer that is given as Steps.
#include <algorithm>
#include <cstring>

#include "reduce/copy.h"
#include "reduce/reducer.h"

namespace allfold::detail {
namespace {

using Values = std::array<const void*, kKernelSources>;

// Combines neighbouring values level by level, which gives the fixed reduction order. blocks[i] is
// scratch for value i, and may already hold it. The final combine writes to `last` if that is not
// null and the steps allow it. Returns where the result is.
const void* combineAll(const Steps& steps, Values& values, size_t valueCount, Block* blocks,
                       void* last, size_t count) {
  for (size_t width = 1; width < valueCount; width *= 2) {
    for (size_t i = 0; i + width < valueCount; i += 2 * width) {
      const bool isLast = 2 * width >= valueCount && last != nullptr &&
                          (steps.outMayBeB || last != values[i + width]);
      void* result = isLast ? last : &blocks[i];
      steps.combine(result, values[i], values[i + width], count);
      values[i] = result;
    }
  }
  return values[0];
}

void runSteps(const Reducer& self, void* out, Form to, std::span<const void* const> sources,
              Form from, size_t count) {
  const Steps& steps = *self.steps;
  if (steps.wholePair && sources.size() == 2 && from == Form::element && to == Form::element) {
    steps.wholePair(out, sources[0], sources[1], count);
    return;
  }
  const bool loads = from == Form::element && steps.load;
  const bool finishes = to == Form::element && steps.finish;
  const size_t inSize = from == Form::element ? steps.elementSize : steps.partialSize;
  const size_t outSize = to == Form::element ? steps.elementSize : steps.partialSize;
  const size_t step = kBlockBytes / steps.partialSize;
  std::array<Block, kKernelSources> blocks;
  Values values{};
  for (size_t first = 0; first < count; first += step) {
    const size_t length = std::min(step, count - first);
    void* target = static_cast<std::byte*>(out) + first * outSize;
    for (size_t i = 0; i < sources.size(); ++i) {
      values[i] = advanced(sources[i], first * inSize);
      if (loads) {
        void* loaded = sources.size() == 1 && to == Form::partial ? target : &blocks[i];
        steps.load(loaded, values[i], length, self.factor);
        values[i] = loaded;
      }
    }
    const void* total = combineAll(steps, values, sources.size(), blocks.data(),
                                   finishes ? nullptr : target, length);
    if (finishes) {
      steps.finish(target, total, length, self.ranks);
    } else {
      copyBytes(target, total, length * outSize);
    }
  }
}

template <Form kFrom, Form kTo>
void steppedKernel(const Reducer& self, void* out, const void* const* sources, size_t sourceCount,
                   size_t count) {
  if (self.thrown == nullptr) {
    runSteps(self, out, kTo, {sources, sourceCount}, kFrom, count);
    return;
  }
  if (!*self.thrown) {
    try {
      runSteps(self, out, kTo, {sources, sourceCount}, kFrom, count);
      return;
    } catch (...) {
      *self.thrown = std::current_exception();
    }
  }
  std::memset(out, 0, count * self.sizeOf(kTo));  // Other ranks' reducers will read `out`.
}

void copyKernel(const Reducer& self, void* out, const void* const* sources, size_t /*sourceCount*/,
                size_t count) {
  copyBytes(out, sources[0], count * self.elementSize);
}

}  // namespace

Reducer Reducer::stepped(const Steps& steps) {
  using enum Form;
  return {steps.elementSize,
          steps.partialSize,
          {{{steppedKernel<element, element>, steppedKernel<element, partial>},
            {steppedKernel<partial, element>, steppedKernel<partial, partial>}}},
          &steps,
          !steps.load && !steps.finish};
}

Reducer Reducer::copying(size_t elementSize) {
  return uniform(elementSize, copyKernel);
}

}  // namespace allfold::detail
