// The interface of the library that links a Gloo of allfold's own. Torch exports another version of
// Gloo under the same names, so the library is loaded apart: it sees nothing of torch's, and torch
// nothing of its.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "context/connections.h"

namespace allfold::pytorch {

/// The steps that the ranks take together, over another network.
struct OwnGlooSetup {
  int rank;
  int size;
  std::chrono::milliseconds timeout;
  std::function<size_t(size_t)> leastOfAll;
  detail::AddressExchange exchange;
  std::vector<int> firstPeers;  // Those that the handshake needs.
  std::function<void(std::string_view)> noteObstacle;
};

/// Collective. It is null on all ranks if any could not connect.
using ConnectOwnGloo = std::unique_ptr<detail::Transport> (*)(const OwnGlooSetup& setup);

inline constexpr const char* kOwnGlooLibrary = "liballfold_own_gloo.so";
inline constexpr const char* kOwnGlooSymbol = "allfoldConnectOwnGloo";

}  // namespace allfold::pytorch
