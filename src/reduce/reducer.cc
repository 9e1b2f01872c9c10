#include "reduce/reducer.h"

#include <algorithm>
#include <cstring>

#include "base/memory.h"
#include "reduce/kernels.h"

namespace allfold::detail {
namespace {

// Small enough that the partial results of a block stay in L1.
constexpr size_t kBlockBytes = Reduction::kMaxElementSize;
using Block = std::array<std::byte, kBlockBytes>;

const void* advanced(const void* pointer, size_t bytes) {
  return static_cast<const std::byte*>(pointer) + bytes;
}

// Aligned groups of 8^k sources are subtrees of the one order, so folding the groups, and then
// their results, keeps it.
void foldBlock(const Reducer& reducer, void* out, Form to, std::span<const void* const> sources,
               Form from, size_t offset, size_t count) {
  std::array<const void*, kKernelSources> parts{};
  size_t partCount = 0;
  if (sources.size() <= kKernelSources) {
    for (const void* source : sources) {
      parts[partCount++] = advanced(source, offset * reducer.sizeOf(from));
    }
    reducer.kernel(from, to)(reducer, out, parts.data(), partCount, count);
    return;
  }
  size_t group = kKernelSources;
  while (group * kKernelSources < sources.size()) {
    group *= kKernelSources;
  }
  alignas(kCacheLineBytes) std::array<Block, kKernelSources> partials;
  for (size_t first = 0; first < sources.size(); first += group, ++partCount) {
    foldBlock(reducer, &partials[partCount], Form::partial,
              sources.subspan(first, std::min(group, sources.size() - first)), from, offset, count);
    parts[partCount] = &partials[partCount];
  }
  reducer.kernel(Form::partial, to)(reducer, out, parts.data(), partCount, count);
}

// Goes through blocks of its own, because `out` may be any source and functions written for Gloo
// expect it to be the left operand at most.
void foldWithFunction(const Reducer& self, void* out, const void* const* sources,
                      size_t sourceCount, size_t count) {
  const auto& function = *static_cast<const Reduction::Function*>(self.state);
  if (sourceCount == 2 && out == sources[0]) {
    function(out, out, sources[1], count);
    return;
  }
  alignas(kCacheLineBytes) std::array<Block, kKernelSources / 2> blocks;
  std::array<const void*, kKernelSources> values{};
  const size_t step = kBlockBytes / self.elementSize;
  for (size_t first = 0; first < count; first += step) {
    const size_t length = std::min(step, count - first);
    const size_t skip = first * self.elementSize;
    for (size_t i = 0; i < sourceCount; ++i) {
      values[i] = advanced(sources[i], skip);
    }
    for (size_t width = 1; width < sourceCount; width *= 2) {
      for (size_t i = 0; i + width < sourceCount; i += 2 * width) {
        function(&blocks[i / 2], values[i], values[i + width], length);
        values[i] = &blocks[i / 2];
      }
    }
    copyUnlessSame(static_cast<std::byte*>(out) + skip, values[0], length * self.elementSize);
  }
}

}  // namespace

void Reducer::foldGroups(void* out, Form to, std::span<const void* const> sources, Form from,
                         size_t count) const {
  const size_t step = kBlockBytes / partialSize;
  for (size_t first = 0; first < count; first += step) {
    foldBlock(*this, static_cast<std::byte*>(out) + first * sizeOf(to), to, sources, from, first,
              std::min(step, count - first));
  }
}

Reducer reducerFor(const Reduction& reduction) {
  if (!reduction.isCustom()) {
    return builtinReducer(reduction.type(), reduction.op());
  }
  if (reduction.function() == nullptr || !*reduction.function()) {
    refuse("the reduce function is empty");
  }
  if (reduction.elementSize() == 0 || reduction.elementSize() > Reduction::kMaxElementSize) {
    refuse("the element size is ", reduction.elementSize(), " bytes; it must be 1 to ",
           Reduction::kMaxElementSize);
  }
  return Reducer::uniform(reduction.elementSize(), foldWithFunction, reduction.function());
}

}  // namespace allfold::detail
