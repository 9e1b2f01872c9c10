// Strided views of memory, such as a slice or a transpose of a tensor.
#pragma once

#include <allfold/config.h>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <span>

namespace allfold {

/// Sizes and strides, in elements, from the outermost dimension to the innermost. A stride may be
/// negative, and in an input it may be zero. A shape is validated by the call that uses it, and not
/// by the constructor, so that in a collective every rank learns of a bad one.
struct Shape {
  static constexpr size_t kMaxDimensions = 8;

  constexpr Shape(std::span<const size_t> sizeList, std::span<const ptrdiff_t> strideList)
      : dimensions(sizeList.size()), strideCount(strideList.size()) {
    std::copy_n(sizeList.begin(), std::min(dimensions, kMaxDimensions), sizes.begin());
    std::copy_n(strideList.begin(), std::min(strideCount, kMaxDimensions), strides.begin());
  }

  bool operator==(const Shape&) const = default;

  size_t dimensions;
  size_t strideCount;
  std::array<size_t, kMaxDimensions> sizes{};
  std::array<ptrdiff_t, kMaxDimensions> strides{};
};

/// A strided buffer, which a call treats as the sequence of its elements in row-major order. The
/// views of one call need only have the right number of elements: their shapes may differ, between
/// ranks too. An output may not overlap itself, and may overlap an input only if it is the same
/// view.
template <typename T>
struct View {
  /// `first` is the element whose indices are all 0.
  constexpr View(T* first, std::span<const size_t> sizes, std::span<const ptrdiff_t> strides)
      : data(first), shape(sizes, strides) {}
  constexpr View(T* first, std::initializer_list<size_t> sizes,
                 std::initializer_list<ptrdiff_t> strides)
      : data(first), shape(sizes, strides) {}

  /// Converts as pointers do: to const, and to void.
  template <typename From>
    requires std::convertible_to<From*, T*>
  constexpr View(const View<From>& other) : data(other.data), shape(other.shape) {}

  T* data;
  Shape shape;
};

}  // namespace allfold
