#include "base/link.h"

#include <cmath>
#include <iomanip>

#include "base/text.h"

namespace allfold::detail {
namespace {

constexpr auto kNanosecondsPer = std::to_array<Named<double>>({
    {"ns", 1},
    {"us", 1e3},
    {"usec", 1e3},
    {"µs", 1e3},  // The micro sign, and the Greek letter.
    {"μs", 1e3},
    {"ms", 1e6},
    {"msec", 1e6},
    {"s", 1e9},
});

constexpr auto kPrefixes = std::to_array<Named<double>>({
    {"mi", 0x1p20},
    {"gi", 0x1p30},
    {"k", 1e3},
    {"m", 1e6},
    {"g", 1e9},
    {"t", 1e12},
});

constexpr auto kBitsPer = std::to_array<Named<double>>({
    {"bit", 1},
    {"bits", 1},
    {"bit/s", 1},
    {"bits/s", 1},
    {"bit/sec", 1},
    {"bits/sec", 1},
    {"byte/s", 8},
    {"bytes/s", 8},
    {"bytes/sec", 8},
});

/// Returns 1 if the "b/s" or "bps" in `text` means bits, and 8 if it means bytes. Only the case of
/// the b tells them apart, so the text is refused unless an upper-case prefix and a lower-case s
/// show that its case was preserved.
double bitsInAbbreviation(std::string_view text, const char* name) {
  const size_t b = text.find_last_of("bB");
  if (text.find_first_of("KMGT") > b || text.back() != 's') {
    refuse(name, " is '", text, "', which could be bits or bytes; write it as in ",
           "10Gbit/s or 125Mbyte/s");
  }
  return text[b] == 'B' ? 8 : 1;
}

}  // namespace

uint32_t parseLatency(std::string_view text, const char* name, const char* also) {
  const auto [number, unit] = splitQuantity(text);
  const double latency = number * valueIn(kNanosecondsPer, unit).value_or(0);
  if (latency >= 1 && latency <= Link::kMostLatency) {
    return static_cast<uint32_t>(std::lround(latency));
  }
  refuse(name, " is '", text, "'; it must be ", also, "a time from 1ns to 1s with its ",
         "unit, such as 50us or 1.5ms");
}

uint32_t parseBandwidth(std::string_view text, const char* name, const char* also) {
  const auto [number, unit] = splitQuantity(text);
  for (const auto& [prefix, scale] : kPrefixes) {
    if (unit.starts_with(prefix)) {
      const std::string rest = unit.substr(prefix.size());
      const double bits = rest == "b/s" || rest == "bps" ? bitsInAbbreviation(text, name)
                                                         : valueIn(kBitsPer, rest).value_or(0);
      if (const double rate = number * scale * bits; rate >= 1e6 && rate <= 8e12) {
        return static_cast<uint32_t>(std::lround(8e12 / rate));
      }
    }
  }
  refuse(name, " is '", text, "'; it must be ", also, "a rate from 1Mbit/s to 8Tbit/s ",
         "with its unit, such as 100Mbit/s, 25Gbit or 3GB/s");
}

std::string latencyText(uint32_t latency) {
  return latency == 0          ? "auto"
         : latency < 1'000'000 ? concat(std::setprecision(4), latency / 1e3, " us")
                               : concat(std::setprecision(4), latency / 1e6, " ms");
}

std::string bandwidthText(uint32_t byteTime) {
  return byteTime == 0     ? "auto"
         : byteTime > 8000 ? concat(std::setprecision(4), 8e6 / byteTime, " Mbit/s")
                           : concat(std::setprecision(4), 8e3 / byteTime, " Gbit/s");
}

}  // namespace allfold::detail
