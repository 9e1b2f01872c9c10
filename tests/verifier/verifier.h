// Runs every rank's schedule symbolically in one process.
#pragma once

#include <stdexcept>
#include <vector>

#include "schedule/algorithms.h"

namespace allfold::test {

struct Flaw : std::logic_error {
  using std::logic_error::logic_error;
};

struct Cost {
  size_t rounds = 0;
  size_t messages = 0;  // That the busiest rank sends over the network,
  size_t elements = 0;  // and the values of each form in them.
  size_t partials = 0;
};

std::vector<detail::Schedule> buildAll(const detail::Problem& problem,
                                       const detail::Topology& topology);

/// Throws Flaw unless, both in place and out of place:
/// - every access is in bounds, and nothing is read before it is written;
/// - each send meets a receive of its size and form in the same round, so that no rank waits for
///   one in a later round, and unbuffered sends cannot deadlock;
/// - nothing is overwritten while it is in flight, and the input never is;
/// - each output counts each input exactly once, and is the same on all ranks;
/// - in exact mode, it has the one order and is rounded once.
Cost verify(const std::vector<detail::Schedule>& schedules, const detail::Problem& problem,
            const detail::Topology& topology);

}  // namespace allfold::test
