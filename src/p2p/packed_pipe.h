#pragma once

#include <functional>

#include "base/pipe.h"

namespace allfold::detail {

/// Wraps `pipe` so that packets of floats are packed (compressed without loss) while `packs`
/// returns true. Packed packets from the peer are always unpacked, so the two ends need not agree.
/// `packs` must outlive the pipe.
std::unique_ptr<Pipe> withPacking(std::unique_ptr<Pipe> pipe, int peer,
                                  const std::function<bool()>& packs);

}  // namespace allfold::detail
