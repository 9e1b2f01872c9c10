// Reduce-scatters and allgathers whose blocks differ widely in length.
//
// A segment has the same room for every block, so a few long blocks would make the call as slow as
// if all were that long, and their ranks' links would carry them many times. So the call itself
// moves only the head of each block. The rest of each long block is a separate reduce or broadcast.
#pragma once

#include <functional>

#include "call/call.h"

namespace allfold::detail {

/// For a reduce-scatter or an allgather that has a count for each rank.
void performUnequal(const Call& call, const std::function<void(const Call&)>& perform);

}  // namespace allfold::detail
