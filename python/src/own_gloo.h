// The interface of the library that links allfold's own Gloo. Torch exports another version of Gloo
// under the same names, so the library is loaded with RTLD_LOCAL, and neither sees the other's
// symbols.
#pragma once

#include <memory>

#include "base/network.h"

namespace allfold::pytorch {

/// Makes the network without communicating, and throws if this rank cannot use allfold's Gloo. The
/// result's prepareForHosts() later exchanges addresses over `setUp`.
using MakeOwnGloo = std::unique_ptr<detail::Network> (*)(detail::Network& setUp);

inline constexpr const char* kOwnGlooLibrary = "liballfold_own_gloo.so";
inline constexpr const char* kOwnGlooSymbol = "allfoldMakeOwnGloo";

}  // namespace allfold::pytorch
