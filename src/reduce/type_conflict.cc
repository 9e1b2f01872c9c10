// Checks a typed pointer against the reduction that it is passed with. Programs often keep elements
// in storage of another type, such as bytes, so a pointer is refused only if its type cannot
// plausibly be such storage.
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

/// Returns the type of a complex number's two parts, or `type` itself if it is not complex.
DataType partOf(DataType type) {
  return type == complex64 ? float32 : type == complex128 ? float64 : type;
}

bool canHold(DataType buffer, size_t size, DataType element) {
  const size_t elementSize = kElementSizes[static_cast<size_t>(element)];
  if (!isInteger(buffer)) {
    return partOf(buffer) == partOf(element);
  }
  if (size == 1) {  // A byte buffer can hold anything.
    return true;
  }
  if (isInteger(element)) {
    return size == elementSize;
  }
  return isUnsigned(buffer) || (size == 2 && elementSize == 2);  // Integers hold floats' bits.
}

using Text = std::array<char, 192>;

// Returns the message for a conflict. All messages are in a static table, because an asynchronous
// call reads its message later, and producing one must not fail.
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
  // A type outside the enumeration is left for the call's own checks to refuse. Bitwise operations
  // give the same result on any type.
  if ((type && type == element) || element > boolean || (op >= Op::bitAnd && op <= Op::bitXor)) {
    return nullptr;
  }
  bool suits = true;
  if (type && element) {
    // A caller that names a type of the same size means the bits to be read as that.
    suits = canHold(*type, size, *element) ||
            (custom == nullptr && size == kElementSizes[static_cast<size_t>(*element)]);
  } else if (custom != nullptr && !(type && isUnsigned(*type))) {
    // A struct may consist of values of the other type, or be the same struct under another name.
    const size_t elementSize = custom->steps.elementSize;
    suits = elementSize % size == 0 || (!type && size % elementSize == 0);
  }
  const auto index = [](std::optional<DataType> known) {
    return known ? static_cast<size_t>(*known) : kDataTypeCount;
  };
  return suits ? nullptr : textFor(index(type), index(element));
}

}  // namespace allfold::detail
