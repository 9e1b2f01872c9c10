#include "builtin.h"
#include "launch.h"

namespace allfold::detail {

cudaError_t launchLargeFloat(DataType type, Op op, const DeviceFold& fold) {
  switch (type) {
    case DataType::float32:
      return launchFloat<float>(op, fold);
    case DataType::float64:
      return launchFloat<double>(op, fold);
    case DataType::complex64:
      return launchFloat<PlainComplex<float>>(op, fold);
    default:
      return launchFloat<PlainComplex<double>>(op, fold);
  }
}

}  // namespace allfold::detail
