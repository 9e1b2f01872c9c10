#pragma once

#include <allfold/view.h>

#include <vector>

namespace allfold::test {

/// The offsets of a view's elements in row-major order, by nested loops.
inline std::vector<ptrdiff_t> offsetsOf(const Shape& shape) {
  std::vector<ptrdiff_t> offsets{0};
  for (size_t dimension = 0; dimension < shape.dimensions; ++dimension) {
    std::vector<ptrdiff_t> finer;
    for (const ptrdiff_t offset : offsets) {
      for (size_t i = 0; i < shape.sizes[dimension]; ++i) {
        finer.push_back(offset + static_cast<ptrdiff_t>(i) * shape.strides[dimension]);
      }
    }
    offsets = finer;
  }
  return offsets;
}

}  // namespace allfold::test
