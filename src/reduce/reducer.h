// The one descriptor behind built-in and custom reductions.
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

/// Values are either elements, as the caller stores them, or unrounded partial results. Going from
/// one to the other is the load or the finish step. A Codec makes the third form of the second, and
/// no Reducer takes it.
enum class Form : uint8_t { element, partial, compressed };

/// A kernel takes this many sources at most. More are folded in groups, block by block.
inline constexpr size_t kKernelSources = 8;

/// Small enough to stay in L1 between passes, and large enough for any element.
inline constexpr size_t kBlockBytes = Reduction::kMaxElementSize;
struct alignas(64) Block {
  std::array<std::byte, kBlockBytes> bytes;
};

struct Reducer {
  /// Folds 1 to kKernelSources sources in the one order. `out` may be a source of its own form.
  using Kernel = void (*)(const Reducer& self, void* out, const void* const* sources,
                          size_t sourceCount, size_t count);

  size_t elementSize = 0;  // 0 in the table, for a pair that has no meaning.
  size_t partialSize = 0;
  std::array<std::array<Kernel, 2>, 2> kernels{};  // By the sources' form, then the output's.
  const Steps* steps = nullptr;

  /// Whether finished results can be folded again, and in any order, as two-operand engines and
  /// relaxed mode do.
  bool refoldable = true;
  bool commutes = true;

  /// Whether every order and grouping of the operands gives the same bits.
  bool isOrderFree = false;

  /// A user's steps run only on the thread that runs the call.
  bool builtin = true;

  // The rest belongs to one call.
  size_t ranks = 2;
  double factor = 1;

  /// If set, the first exception of the steps lands here, and results from then on are zeros.
  std::exception_ptr* thrown = nullptr;

  /// Throws for a reduction that is not valid, or not elementwise.
  ALLFOLD_API static Reducer of(const Reduction& reduction, size_t ranks);
  static const Custom* customOf(const Reduction& reduction) { return reduction.custom_; }

  static bool isSameBuiltin(const Reduction& a, const Reduction& b) {
    return a.custom_ == nullptr && b.custom_ == nullptr && codeOf(a) == codeOf(b) &&
           std::bit_cast<uint64_t>(a.factor_) == std::bit_cast<uint64_t>(b.factor_);
  }

  /// Of a built-in reduction: the type above the operation.
  static uint32_t codeOf(const Reduction& reduction) {
    return static_cast<uint32_t>(reduction.type_) << 8 | static_cast<uint32_t>(reduction.op_);
  }

  /// Runs `steps`, which must outlive it.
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

  /// Folds any number of sources in the one order, in one pass over memory.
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

  /// The same operation on values of one form alone: elements for relaxed mode, or partial results
  /// that were loaded beforehand.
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
