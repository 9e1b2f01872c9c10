// Reducers of whole buffers: Adasum, and a top-k merge.
#include "example.h"
#include "whole_buffers.h"

namespace {

bool example(allfold::Communicator& comm, std::ostream& out) {
  std::vector<float> gradient(100'000, 0.5F);  // All are parallel, so Adasum averages them.
  comm.allreduce(gradient.data(), gradient.data(), gradient.size(), registerAdasum());

  const auto rank = static_cast<float>(comm.rank());
  std::vector<Scored> best{{rank + 0.5F, 2 * comm.rank()}, {rank, 2 * comm.rank() + 1}};
  comm.allreduce(best.data(), best.data(), best.size(), registerTopK());

  out << "Adasum gives " << gradient.back() << ", and the best two are " << best[0].index << " and "
      << best[1].index;
  return gradient.back() == 0.5F && best[1].index == 2 * comm.size() - 1;
}

}  // namespace

int main() {
  return runExample(example);
}
