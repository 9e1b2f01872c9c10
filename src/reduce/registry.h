#pragma once

#include <cstdint>
#include <string>

namespace allfold::detail {

/// For messages: the reducer with this Custom::id, which may be another rank's.
std::string describeReducer(uint32_t id);

}  // namespace allfold::detail
