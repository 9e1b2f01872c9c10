// The speed of the network between hosts.
#pragma once

#include <allfold/config.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace allfold::detail {

struct Link {
  static constexpr uint32_t kMostLatency = 1'000'000'000;
  static constexpr uint32_t kMostByteTime = 8'000'000;  // 1 Mbit/s.

  uint32_t latency = 0;  // In nanoseconds, from the sending of a small message to its receipt.
  /// The part of the latency that is CPU work, which messages cannot overlap.
  uint32_t overhead = 0;
  uint32_t byteTime = 0;  // In picoseconds, for each byte that leaves a host.

  /// Whether many hosts are really one machine with few cores, so that the cores limit the links. A
  /// call then takes as long as the messages of all hosts together.
  bool sharesCores = false;

  /// Returns a Link with the given figures and an overhead that is typical of TCP.
  static constexpr Link typical(uint32_t latency, uint32_t byteTime) {
    return {latency, std::min(latency - latency / 4, 10'000U), byteTime};
  }

  uint32_t delay() const { return latency - overhead; }

  /// Whether the link is below about 3 Gbit/s, where the wire and not the CPU limits a large call.
  bool isSlow() const { return !sharesCores && byteTime > 2600; }

  bool operator==(const Link&) const = default;
};

/// The figures that the user has fixed with ALLFOLD_LATENCY and ALLFOLD_BANDWIDTH, in the units of
/// Link. Zero means that the figure is to be measured.
struct PinnedLink {
  uint32_t latency = 0;
  uint32_t byteTime = 0;

  bool operator==(const PinnedLink&) const = default;
};

/// Parse a latency or a bandwidth into the units of Link. For the error message, `name` is the
/// setting or flag, and `also` lists any other values that it accepts.
ALLFOLD_API uint32_t parseLatency(std::string_view text, const char* name, const char* also = "");
ALLFOLD_API uint32_t parseBandwidth(std::string_view text, const char* name, const char* also = "");

/// Format a figure so that parseLatency() or parseBandwidth() can read it.
std::string latencyText(uint32_t latency);
std::string bandwidthText(uint32_t byteTime);

}  // namespace allfold::detail
