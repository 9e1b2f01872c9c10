// fold() on views, through blocks that stay in cache.
#include <allfold/reduce.h>

#include <algorithm>
#include <vector>

#include "base/device_pointer.h"
#include "base/text.h"
#include "reduce/reducer.h"
#include "view/layout.h"

namespace allfold {

void fold(const View<void>& out, std::span<const View<const void>> sources,
          const Reduction& reduction) {
  if (sources.empty()) {
    detail::refuse("fold needs at least one source");
  }
  const detail::Reducer reducer = detail::Reducer::of(reduction, sources.size());
  const detail::Layout output(out.data, out.shape, reducer.elementSize, "output");
  detail::checkOnHost(out.data, "output");
  output.checkWritable();
  std::vector<detail::Layout> inputs;
  std::vector<detail::Block> blocks(sources.size());
  std::vector<const void*> packed;
  for (const View<const void>& source : sources) {
    packed.push_back(&blocks[inputs.size()]);
    const auto& input =
        inputs.emplace_back(source.data, source.shape, reducer.elementSize, "input");
    if (input.count() != output.count()) {
      detail::refuse("an input view has ", input.count(), " elements, and the output ",
                     output.count());
    }
    detail::checkOnHost(source.data, "input");
    input.checkApartFrom(output);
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
}

}  // namespace allfold
