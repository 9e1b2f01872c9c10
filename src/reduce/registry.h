#pragma once

#include <allfold/detail/steps.h>

#include <cstdint>
#include <string>

namespace allfold::detail {

/// The custom reducers that the library itself defines. They stay out of the registry, so that
/// every name there is free for users.
enum class OwnReducer : uint8_t {
  exactSums,
  doubleSum,
  floatSum,
  doubleDot,
  floatDot,
  maxLocation,
  minLocation,
  mpiUserOperation,
};

inline constexpr uint32_t kPaddedElements = 1 << 16;

/// Returns the Custom::id of one of the library's own reducers. `variant` tells the element types
/// apart. `padded` marks elements that contain padding. Only a rank's own load and finish steps
/// touch such elements, so that the padding in the caller's buffer is preserved.
constexpr uint32_t ownId(OwnReducer which, uint8_t variant = 0, bool padded = false) {
  return 2 * (static_cast<uint32_t>(which) + 1) | uint32_t{variant} << 8 |
         (padded ? kPaddedElements : 0);
}

constexpr bool hasPaddedElements(const Custom& custom) {
  return (custom.id & (kPaddedElements | 1)) == kPaddedElements;
}

/// Whether `custom` is MPI_MAXLOC or MPI_MINLOC. Those reducers are never freed.
constexpr bool findsLocations(const Custom& custom) {
  const uint32_t kind = custom.id & 0xff;
  return kind == ownId(OwnReducer::maxLocation) || kind == ownId(OwnReducer::minLocation);
}

/// Returns a copy of `custom` with the name and id of `which`. The copy is never freed.
const Custom* ownReducer(OwnReducer which, Custom custom);

/// Returns a description of the reducer with this Custom::id, for error messages. The id may come
/// from another rank.
std::string describeReducer(uint32_t id);

}  // namespace allfold::detail
