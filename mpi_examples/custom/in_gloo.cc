// From a lambda to Gloo's own allreduce. docs/custom-reducers.md quotes it.
#include <allfold/gloo.h>
#include <allfold/gloo_mpi.h>

#include <numeric>
#include <vector>

#include "example.h"

namespace {

bool example(allfold::Communicator& comm, std::ostream& out) {
  const auto context = allfold::connectGloo(MPI_COMM_WORLD);

  const allfold::Reduction gcd = allfold::registerReducer<int>(
      "gcd", allfold::Commutes::yes, [](int a, int b) { return std::gcd(a, b); });

  std::vector<int> values(1000, 6 * (context->rank + 1));
  gloo::AllreduceOptions options(context);
  options.setOutput(values.data(), values.size());
  options.setReduceFunction(allfold::glooReduceFunction(gcd));
  gloo::allreduce(options);

  comm.barrier();
  out << "the greatest common divisor is " << values.back();
  return values == std::vector<int>(1000, 6);
}

}  // namespace

int main() {
  return runExample(example);
}
