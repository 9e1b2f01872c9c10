// A reducer with state and a wide accumulator: the p-norm across ranks, of float16 in float64.
#include <allfold/scalar.h>

#include <functional>

#include "example.h"

namespace {

allfold::Reduction registerNorm(double p) {
  using allfold::float16;
  namespace scalar = allfold::scalar;
  return allfold::registerReducer<float16>(
      "p-norm " + std::to_string(p), allfold::Commutes::yes,
      [p](float16 x) { return scalar::pow(double{float(scalar::abs(x))}, p); }, std::plus<>(),
      [p](double total) { return float16(static_cast<float>(scalar::pow(total, 1 / p))); });
}

bool example(allfold::Communicator& comm, std::ostream& out) {
  allfold::float16 value(-1000);  // Its power is far beyond float16.
  comm.allreduce(&value, &value, 1, registerNorm(3.5));
  out << "the 3.5-norm is " << float(value);
  return std::abs(float(value) / (1000 * std::pow(comm.size(), 1 / 3.5)) - 1) < 1e-3;
}

}  // namespace

int main() {
  return runExample(example);
}
