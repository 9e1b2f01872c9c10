// Calls between all ranks whose blocks differ widely.
//
// A segment has the same room for every block, so a few long ones would make the call as slow as if
// all were so long. And their ranks' links would carry them many times. So the call takes only the
// head of each block, and what is left of a long one is a reduce or a broadcast of its own.
#pragma once

#include <functional>

#include "call/call.h"

namespace allfold::detail {

/// For a reduce-scatter or an allgather that has a count for each rank.
void performUnequal(const Call& call, const std::function<void(const Call&)>& perform);

}  // namespace allfold::detail
