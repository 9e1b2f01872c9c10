// Reducer describes a built-in or custom reduction in the form that the rest of the library runs.
// To *fold* is to reduce several source buffers elementwise into one. Folds follow the fixed
// reduction order, a binary tree over the sources, which docs/numerics.md calls the "one order".
#pragma once

#include <allfold/detail/steps.h>
#include <allfold/types.h>

#include <array>
#include <bit>
#include <cstddef>
#include <exception>
#include <span>

#include "reduce/float_modes.h"

namespace allfold::detail {

/// The form of the values in a buffer: elements as the caller stores them, unrounded partial
/// results, or partial results that a Codec has compressed. The load step turns elements into
/// partial results, and the finish step turns them back. A Reducer never takes compressed values.
enum class Form : uint8_t { element, partial, compressed };

/// A kernel takes this many sources at most. More are folded in groups, block by block.
inline constexpr size_t kKernelSources = 8;

/// The size of the blocks that multi-pass reductions work on: small enough to stay in L1 between
/// passes, and large enough for any element.
inline constexpr size_t kBlockBytes = Reduction::kMaxElementSize;
struct alignas(64) Block {
  std::array<std::byte, kBlockBytes> bytes;
};

struct Reducer {
  /// Folds 1 to kKernelSources sources in the fixed reduction order. `out` may be one of the
  /// sources if both have the same form.
  using Kernel = void (*)(const Reducer& self, void* out, const void* const* sources,
                          size_t sourceCount, size_t count);

  /// In the KernelTable, 0 marks an operation that the type does not support.
  size_t elementSize = 0;
  size_t partialSize = 0;
  std::array<std::array<Kernel, 2>, 2> kernels{};  // By the sources' form, then the output's.
  const Steps* steps = nullptr;

  /// Whether finished elements can be used as operands again, in any order. Gloo's and MPI's own
  /// algorithms need that, and so does relaxed mode.
  bool refoldable = true;
  bool commutes = true;

  /// Whether every order and grouping of the operands gives the same bits.
  bool isOrderFree = false;

  /// False for a custom reducer, whose steps may run only on the thread that runs the call.
  bool builtin = true;

  // The members below are set for each call.
  size_t ranks = 2;
  double factor = 1;

  /// If set, the first exception that the steps throw is stored here, and all results from then on
  /// are zeros.
  std::exception_ptr* thrown = nullptr;

  /// Throws for a reduction that is not valid, or not elementwise.
  ALLFOLD_API static Reducer of(const Reduction& reduction, size_t ranks);
  static const Custom* customOf(const Reduction& reduction) { return reduction.custom_; }

  static bool isSameBuiltin(const Reduction& a, const Reduction& b) {
    return a.custom_ == nullptr && b.custom_ == nullptr && codeOf(a) == codeOf(b) &&
           std::bit_cast<uint64_t>(a.factor_) == std::bit_cast<uint64_t>(b.factor_);
  }

  /// Encodes a built-in reduction as a number: the type in the second byte, and the operation in
  /// the lowest.
  static uint32_t codeOf(const Reduction& reduction) {
    return static_cast<uint32_t>(reduction.type_) << 8 | static_cast<uint32_t>(reduction.op_);
  }

  /// Returns a reducer that runs `steps`, which must outlive the reducer.
  static Reducer stepped(const Steps& steps);

  /// Moves single sources unchanged, for the collectives that do not reduce.
  static Reducer copying(size_t elementSize);

  /// A reducer whose partial results are elements.
  static Reducer uniform(size_t size, Kernel kernel) {
    return {size, size, {{{kernel, kernel}, {kernel, kernel}}}};
  }

  size_t sizeOf(Form form) const { return form == Form::element ? elementSize : partialSize; }

  Kernel kernel(Form from, Form to) const {
    return kernels[static_cast<size_t>(from)][static_cast<size_t>(to)];
  }

  /// Folds any number of sources in the fixed reduction order, in one pass over memory.
  void fold(void* out, Form to, std::span<const void* const> sources, Form from,
            size_t count) const {
    if (count == 0) {
      return;
    }
    const DefaultFloatModes modes(steps == nullptr || !steps->keepsFloatModes);
    if (sources.size() <= kKernelSources) {
      kernel(from, to)(*this, out, sources.data(), sources.size(), count);
    } else {
      foldGroups(out, to, sources, from, count);
    }
  }

  void fold(void* out, std::span<const void* const> sources, size_t count) const {
    fold(out, Form::element, sources, Form::element, count);
  }

  /// Returns this reducer with both its input and its output in `form`. Relaxed mode uses that with
  /// elements, and a call that loads its values beforehand uses it with partial results.
  Reducer within(Form form) const {
    Reducer copy = *this;
    copy.elementSize = copy.partialSize = sizeOf(form);
    copy.kernels = uniform(0, kernel(form, form)).kernels;
    return copy;
  }

 private:
  void foldGroups(void* out, Form to, std::span<const void* const> sources, Form from,
                  size_t count) const;
};

inline const void* advanced(const void* pointer, size_t bytes) {
  return static_cast<const std::byte*>(pointer) + bytes;
}

}  // namespace allfold::detail
