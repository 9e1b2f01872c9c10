// Runs every rank's program symbolically in one process: the very steps that the executor runs,
// those in shared memory included.
#pragma once

#include <stdexcept>
#include <vector>

#include "schedule/program.h"

namespace allfold::test {

struct Flaw : std::logic_error {
  using std::logic_error::logic_error;
};

struct Cost {
  size_t rounds = 0;
  size_t messages = 0;  // That the busiest rank sends over the network,
  double elements = 0;  // and the values of each form in them, in blocks.
  double partials = 0;
  double busiestLink = 0;  // The most blocks that leave or enter one host.
};

/// With elements of one byte, and partial results of two unless the mode is relaxed.
detail::ProgramKey keyOf(const detail::Problem& problem,
                         detail::Access access = detail::Access::staged);

std::vector<detail::Program> lowerAll(const detail::ProgramKey& key,
                                      const detail::Topology& topology);

/// Throws Flaw unless, out of place and in every way of being in place:
/// - every access is in bounds, and nothing is read before it is written;
/// - each send meets a receive of its size and form in the same stage, so that no rank waits for
///   one in a later stage, and unbuffered sends cannot deadlock;
/// - nothing is overwritten while it is in flight, and the input never is;
/// - a wait orders any two ranks' uses of the same memory, unless both only read it, and no rank
///   returns while another may use its buffers, or a slot that it takes to be free;
/// - each step names the piece that it moves, so that it ends where those blocks do;
/// - each output counts each input exactly once, and is the same on all ranks;
/// - in a compressed program, all that leaves a host is compressed;
/// - otherwise, in exact mode, an output has the one order and is rounded once.
Cost verify(const std::vector<detail::Program>& programs, const detail::Topology& topology);

}  // namespace allfold::test
