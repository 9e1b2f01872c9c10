// The interface of the library that links a Gloo of allfold's own. Torch exports another version of
// Gloo under the same names, so the library is loaded apart: it sees nothing of torch's, and torch
// nothing of its.
#pragma once

#include <memory>

#include "base/network.h"

namespace allfold::pytorch {

/// Local, and it throws if this rank cannot use that Gloo. The result's own set-up, which is its
/// prepareForHosts(), runs on `setUp`.
using MakeOwnGloo = std::unique_ptr<detail::Network> (*)(detail::Network& setUp);

inline constexpr const char* kOwnGlooLibrary = "liballfold_own_gloo.so";
inline constexpr const char* kOwnGlooSymbol = "allfoldMakeOwnGloo";

}  // namespace allfold::pytorch
