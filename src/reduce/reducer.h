// The one descriptor behind built-in and custom reductions.
#pragma once

#include <allfold/types.h>

#include <array>
#include <cstddef>
#include <span>

#include "reduce/float_modes.h"

namespace allfold::detail {

/// Values are either elements, as the caller stores them, or unrounded partial results.
enum class Form : uint8_t { element, partial };

/// A kernel takes this many sources at most. More are folded in groups, block by block.
inline constexpr size_t kKernelSources = 8;

struct Reducer {
  /// Folds 1 to kKernelSources sources in the one order. `out` may be a source of its own form.
  using Kernel = void (*)(const Reducer& self, void* out, const void* const* sources,
                          size_t sourceCount, size_t count);

  size_t elementSize = 0;
  size_t partialSize = 0;
  std::array<std::array<Kernel, 2>, 2> kernels{};  // By the sources' form, then the output's.
  const void* state = nullptr;

  size_t sizeOf(Form form) const { return form == Form::element ? elementSize : partialSize; }

  Kernel kernel(Form from, Form to) const {
    return kernels[static_cast<size_t>(from)][static_cast<size_t>(to)];
  }

  /// Folds any number of sources in the one order, in one pass over memory.
  void fold(void* out, Form to, std::span<const void* const> sources, Form from,
            size_t count) const {
    if (count == 0) {
      return;
    }
    const DefaultFloatModes modes;
    if (sources.size() <= kKernelSources) {
      kernel(from, to)(*this, out, sources.data(), sources.size(), count);
    } else {
      foldGroups(out, to, sources, from, count);
    }
  }

  void fold(void* out, std::span<const void* const> sources, size_t count) const {
    fold(out, Form::element, sources, Form::element, count);
  }

  /// The same operation with partial results rounded to elements, for relaxed mode.
  Reducer narrowed() const { return uniform(elementSize, kernels[0][0], state); }

  /// A reducer whose partial results are elements.
  static Reducer uniform(size_t size, Kernel kernel, const void* state = nullptr) {
    return {size, size, {{{kernel, kernel}, {kernel, kernel}}}, state};
  }

 private:
  void foldGroups(void* out, Form to, std::span<const void* const> sources, Form from,
                  size_t count) const;
};

/// Throws for a reduction that is not valid.
Reducer reducerFor(const Reduction& reduction);

}  // namespace allfold::detail
