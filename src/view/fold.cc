// fold() on views, through blocks that stay in cache.
#include <allfold/reduce.h>

#include <algorithm>
#include <vector>

#include "base/device_pointer.h"
#include "base/text.h"
#include "reduce/reducer.h"
#include "view/layout.h"

namespace allfold {

void fold(const detail::OutputView& out, std::span<const View<const void>> sources,
          const Reduction& reduction) try {
  if (sources.empty()) {
    detail::refuse("fold needs at least one source");
  }
  detail::checkType(out.pointee, reduction);
  const detail::Reducer reducer = detail::Reducer::of(reduction, sources.size());
  const detail::Layout output(out.data, out.shape, reducer.elementSize, "output");
  detail::checkOnHost(out.data, "output");
  const std::vector<detail::Layout> inputs = output.checkSources(sources);
  std::vector<detail::Block> blocks(sources.size());
  std::vector<const void*> packed(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    detail::checkOnHost(sources[i].data, "input");
    packed[i] = &blocks[i];
  }
  const size_t step = detail::kBlockBytes / reducer.elementSize;
  for (size_t first = 0; first < output.count(); first += step) {
    const size_t count = std::min(step, output.count() - first);
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i].gather(&blocks[i], first, count);
    }
    reducer.fold(blocks.data(), packed, count);
    output.scatter(first, blocks.data(), count);
  }
} catch (const std::bad_alloc&) {
  throw detail::currentError();
}

}  // namespace allfold
