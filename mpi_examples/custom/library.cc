// Reducers in a shared library, for programs that load them by path:
// mpirun -np 2 build/bin/allfold-bench --reducers build/lib/libexample_reducers.so -o lambda-sum
#include <allfold/custom.h>

#include "whole_buffers.h"

namespace {

struct Candidate {
  float score;
  int32_t index;
};

}  // namespace

ALLFOLD_REDUCERS() {
  allfold::registerReducer<float>("lambda-sum", allfold::Commutes::yes,
                                  [](float a, float b) { return a + b; });
  allfold::registerReducer<Candidate>(
      "arg-max", allfold::Commutes::no,
      [](Candidate a, Candidate b) { return b.score > a.score ? b : a; });
  registerAdasum();
  registerTopK();
}
