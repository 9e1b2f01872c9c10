#include "builtin.h"
#include "launch.h"

namespace allfold::detail {

cudaError_t launchLongInteger(DataType type, Op op, const DeviceFold& fold) {
  return type == DataType::int32 || type == DataType::uint32
             ? launchInteger<uint32_t>(type == DataType::int32, op, fold)
             : launchInteger<uint64_t>(type == DataType::int64, op, fold);
}

}  // namespace allfold::detail
