// Whether a typed pointer can be meant for a reduction. Programs also keep elements in storage of
// another type, so only what cannot be that is refused.
#include <allfold/detail/operands.h>
#include <allfold/detail/steps.h>

#include <array>

#include "base/types.h"
#include "reduce/reducer.h"

namespace allfold::detail {
namespace {

using enum DataType;

bool isInteger(DataType type) {
  return type <= uint64 || type == boolean;
}

bool isUnsigned(DataType type) {
  return type == uint16 || type == uint32 || type == uint64;
}

/// A complex number is a pair of these.
DataType partOf(DataType type) {
  return type == complex64 ? float32 : type == complex128 ? float64 : type;
}

bool canHold(DataType buffer, size_t size, DataType element) {
  const size_t elementSize = kElementSizes[static_cast<size_t>(element)];
  if (!isInteger(buffer)) {
    return partOf(buffer) == partOf(element);
  }
  if (size == 1) {  // Bytes.
    return true;
  }
  if (isInteger(element)) {
    return size == elementSize;
  }
  return isUnsigned(buffer) || (size == 2 && elementSize == 2);  // The bits of floats.
}

using Text = std::array<char, 192>;

// An asynchronous call reads its text later, and making one must not fail.
const char* textFor(size_t buffer, size_t element) {
  static const auto texts = [] {
    const auto words = [](size_t type) {
      return type < kDataTypeCount ? allfold::name(static_cast<DataType>(type)) : "a struct";
    };
    std::array<std::array<Text, kDataTypeCount + 1>, kDataTypeCount + 1> all{};
    for (size_t held = 0; held <= kDataTypeCount; ++held) {
      for (size_t wanted = 0; wanted <= kDataTypeCount; ++wanted) {
        char* end = all[held][wanted].data();
        for (const std::string_view part : std::initializer_list<std::string_view>{
                 "a buffer points to ", words(held), ", but the call is for ",
                 wanted < kDataTypeCount ? words(wanted) : "a struct of another size",
                 "; if it is only storage, pass it as void*"}) {
          end += part.copy(end, part.size());
        }
      }
    }
    return all;
  }();
  return texts[buffer][element].data();
}

}  // namespace

const char* typeConflict(Pointee pointee, const Reduction& reduction) noexcept {
  const auto [size, type] = pointee;
  const std::optional<DataType> element = reduction.type();
  const Custom* custom = Reducer::customOf(reduction);
  const std::optional<Op> op = reduction.op();
  // The call's own checks refuse a type outside the enumeration, and bits are bits in any type.
  if ((type && type == element) || element > boolean || (op >= Op::bitAnd && op <= Op::bitXor)) {
    return nullptr;
  }
  bool suits = true;
  if (type && element) {
    // A caller that names a type of the same size means the bits to be read as that.
    suits = canHold(*type, size, *element) ||
            (custom == nullptr && size == kElementSizes[static_cast<size_t>(*element)]);
  } else if (custom != nullptr && !(type && isUnsigned(*type))) {
    // A struct may be made of the other type, or be its twin under another name.
    const size_t elementSize = custom->steps.elementSize;
    suits = elementSize % size == 0 || (!type && size % elementSize == 0);
  }
  const auto index = [](std::optional<DataType> known) {
    return known ? static_cast<size_t>(*known) : kDataTypeCount;
  };
  return suits ? nullptr : textFor(index(type), index(element));
}

}  // namespace allfold::detail
