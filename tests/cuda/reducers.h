// Custom reducers with kernels. Each is registered at its first use.
#pragma once

#include <allfold/types.h>

#include <vector>

namespace allfold::test {

/// x -> scale * x + shift, in 12 bytes. Composing is associative, and shows any change of order.
struct Affine {
  uint32_t scale;
  uint32_t shift;
  uint32_t steps;
};

const Reduction& composeOnGpu();

/// `count` maps for one rank, and what those of ranks 0 to `size` - 1 compose to.
std::vector<Affine> mapsOf(int rank, size_t count);
std::vector<Affine> composedMaps(int size, size_t count);

/// With the bits of Op::avg on bfloat16.
const Reduction& meanOnGpu();

/// On uint32_t, modulo 1000. It has state.
const Reduction& modularSumOnGpu();

/// inOut[i] = the composition of inOut[i] and in[i], as Gloo would be given it.
void composeAsForGloo(Affine* inOut, const Affine* in, size_t count, void* stream);

}  // namespace allfold::test
