// Parameter types that accept a buffer of any element type, and record that type so that it can be
// checked against the reduction. Not for direct use.
#pragma once

#include <allfold/config.h>
#include <allfold/error.h>
#include <allfold/types.h>
#include <allfold/view.h>

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <span>
#include <type_traits>

namespace allfold::detail {

/// What a pointer's type says about the elements of its buffer.
struct Pointee {
  size_t size = 0;                 // 0 if it says nothing, as with void*.
  std::optional<DataType> type{};  // Empty for a struct.
};

template <typename Target>
constexpr Pointee pointeeOf() {
  using T = std::remove_cv_t<std::remove_all_extents_t<Target>>;
  if constexpr (Element<T>) {
    return {sizeof(T), dataTypeOf<T>};
  } else if constexpr (!std::is_void_v<T> && requires { sizeof(T); }) {
    return {sizeof(T), std::nullopt};
  } else {
    return {};
  }
}

/// Takes whatever converts to `Void*`, which is void* or const void*.
template <typename Void>
struct AnyPointer {
  constexpr AnyPointer(Void* pointer = nullptr) : data(pointer) {}

  template <std::convertible_to<Void*> Pointer>
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): an AnyPointer does not convert.
  constexpr AnyPointer(Pointer&& pointer) : data(pointer) {
    if constexpr (std::is_pointer_v<std::decay_t<Pointer>>) {
      pointee = pointeeOf<std::remove_pointer_t<std::decay_t<Pointer>>>();
    }
  }

  Void* data;
  Pointee pointee{};
};

/// Takes whatever converts to `View<Void>`, and the arguments of its constructors.
template <typename Void>
struct AnyView {
  constexpr AnyView(AnyPointer<Void> first, std::span<const size_t> sizes,
                    std::span<const ptrdiff_t> strides)
      : data(first.data), pointee(first.pointee), shape(sizes, strides) {}
  constexpr AnyView(AnyPointer<Void> first, std::initializer_list<size_t> sizes,
                    std::initializer_list<ptrdiff_t> strides)
      : data(first.data), pointee(first.pointee), shape(sizes, strides) {}

  template <typename T>
    requires std::convertible_to<T*, Void*>
  constexpr AnyView(const View<T>& view)
      : data(view.data), pointee(pointeeOf<T>()), shape(view.shape) {}

  Void* data;
  Pointee pointee;
  Shape shape;
};

using Input = AnyPointer<const void>;
using Output = AnyPointer<void>;
using InputView = AnyView<const void>;
using OutputView = AnyView<void>;

/// Returns a message if a buffer of `pointee` elements cannot be meant for the reduction, and
/// otherwise null. The message has static storage.
ALLFOLD_API const char* typeConflict(Pointee pointee, const Reduction& reduction) noexcept;

/// Checks two buffers, and returns the first conflict.
inline const char* typeConflict(Pointee a, Pointee b, const Reduction& reduction) noexcept {
  const char* conflict = a.size != 0 ? typeConflict(a, reduction) : nullptr;
  const bool differs = b.size != 0 && (b.size != a.size || b.type != a.type);
  return conflict == nullptr && differs ? typeConflict(b, reduction) : conflict;
}

/// Checks the two buffers of a call that only moves elements. Any buffer may be moved as bytes.
inline const char* typeConflict(Pointee a, Pointee b, DataType type) noexcept {
  const bool suits =
      type == DataType::uint8 || type == DataType::int8 || (a.type == type && b.type == type);
  return suits ? nullptr : typeConflict(a, b, {type, Op::sum});
}

/// Throws on a type conflict. This is for local calls; a collective must tell the other ranks
/// first.
inline void checkType(Pointee pointee, const Reduction& reduction) {
  if (const char* conflict = typeConflict(pointee, {}, reduction)) {
    throw Error(ErrorCode::invalidArgument, conflict);
  }
}

}  // namespace allfold::detail
