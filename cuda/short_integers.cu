#include "builtin.h"
#include "launch.h"

namespace allfold::detail {

cudaError_t launchShortInteger(DataType type, Op op, const DeviceFold& fold) {
  if (type == DataType::int16 || type == DataType::uint16) {
    return launchInteger<uint16_t>(type == DataType::int16, op, fold);
  }
  return launchInteger<uint8_t>(type == DataType::int8,
                                type == DataType::boolean ? logicalFormOf(op) : op, fold);
}

}  // namespace allfold::detail
