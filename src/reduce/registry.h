#pragma once

#include <allfold/detail/steps.h>

#include <cstdint>
#include <string>

namespace allfold::detail {

/// The library's own custom reducers. They are not in the registry, whose names are the user's.
enum class OwnReducer : uint8_t { exactSums, doubleSum, floatSum, doubleDot, floatDot };

/// Gives `custom` its name and id. The result lasts for ever.
const Custom* ownReducer(OwnReducer which, Custom custom);

/// For messages: the reducer with this Custom::id, which may be another rank's.
std::string describeReducer(uint32_t id);

}  // namespace allfold::detail
