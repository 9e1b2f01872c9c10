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

  uint32_t latency = 0;   // In nanoseconds, from the sending of a small message to its receipt.
  uint32_t overhead = 0;  // The part of that which is the ranks' own work, and so cannot overlap.
  uint32_t byteTime = 0;  // In picoseconds, for each byte that leaves a host.

  /// Whether the hosts are many, on few cores of one machine, and those limit their links. A call
  /// then takes as long as all hosts' messages do together.
  bool sharesCores = false;

  /// With an overhead that is typical of TCP.
  static constexpr Link typical(uint32_t latency, uint32_t byteTime) {
    return {latency, std::min(latency - latency / 4, 10'000U), byteTime};
  }

  uint32_t delay() const { return latency - overhead; }

  /// Below about 3 Gbit/s, where the wire and not the ranks' work limits a large call.
  bool isSlow() const { return !sharesCores && byteTime > 2600; }

  bool operator==(const Link&) const = default;
};

/// As in Link. Zero is for a figure that is to be measured.
struct PinnedLink {
  uint32_t latency = 0;
  uint32_t byteTime = 0;

  bool operator==(const PinnedLink&) const = default;
};

/// Read the value of the setting or flag that is called `name`. `also` is what else it could be.
ALLFOLD_API uint32_t parseLatency(std::string_view text, const char* name, const char* also = "");
ALLFOLD_API uint32_t parseBandwidth(std::string_view text, const char* name, const char* also = "");

/// In a form that those two read.
std::string latencyText(uint32_t latency);
std::string bandwidthText(uint32_t byteTime);

}  // namespace allfold::detail
