#pragma once

#include <functional>

#include "base/pipe.h"

namespace allfold::detail {

/// The same pipe, but it packs each packet of floats without loss while `packs` says so. It unpacks
/// whatever the peer has packed, so the two ends need not agree. `packs` must outlive it.
std::unique_ptr<Pipe> withPacking(std::unique_ptr<Pipe> pipe, int peer,
                                  const std::function<bool()>& packs);

}  // namespace allfold::detail
