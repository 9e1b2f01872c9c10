#include "builtin.h"
#include "launch.h"

namespace allfold::detail {

cudaError_t launchSmallFloat(DataType type, Op op, const DeviceFold& fold) {
  switch (type) {
    case DataType::float16:
      return launchFloat<float16>(op, fold);
    case DataType::bfloat16:
      return launchFloat<bfloat16>(op, fold);
    case DataType::float8_e4m3fn:
      return launchFloat<float8_e4m3fn>(op, fold);
    default:
      return launchFloat<float8_e5m2>(op, fold);
  }
}

}  // namespace allfold::detail
