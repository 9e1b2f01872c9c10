#pragma once

#include <allfold/detail/steps.h>

#include <cstdint>
#include <string>

namespace allfold::detail {

/// The library's own custom reducers. They are not in the registry, whose names are the user's.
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

/// A Custom::id. `variant` tells the element types apart. Only a rank's own load and finish steps
/// touch padded elements, so that the padding stays as it is.
constexpr uint32_t ownId(OwnReducer which, uint8_t variant = 0, bool padded = false) {
  return 2 * (static_cast<uint32_t>(which) + 1) | uint32_t{variant} << 8 |
         (padded ? kPaddedElements : 0);
}

constexpr bool hasPaddedElements(const Custom& custom) {
  return (custom.id & (kPaddedElements | 1)) == kPaddedElements;
}

/// Whether it is MPI_MAXLOC or MPI_MINLOC, which last for ever.
constexpr bool findsLocations(const Custom& custom) {
  const uint32_t kind = custom.id & 0xff;
  return kind == ownId(OwnReducer::maxLocation) || kind == ownId(OwnReducer::minLocation);
}

/// Gives `custom` its name and id. The result lasts for ever.
const Custom* ownReducer(OwnReducer which, Custom custom);

/// For messages: the reducer with this Custom::id, which may be another rank's.
std::string describeReducer(uint32_t id);

}  // namespace allfold::detail
