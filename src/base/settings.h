// All of allfold's own environment variables. docs/settings.md describes them.
#pragma once

#include <allfold/options.h>

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "base/link.h"

namespace allfold::detail {

/// Instruction sets in order of width, so that the limit in ALLFOLD_ISA is a simple comparison on
/// any CPU.
enum class Isa : uint8_t { portable, neon, avx2, avx512, avx512fp16 };

std::string_view name(Isa isa) noexcept;

/// The widest instruction set that ALLFOLD_ISA allows.
Isa isaCap();

/// Whether ALLFOLD_REPORT is on.
ALLFOLD_API bool reportSetting();

inline constexpr int kMaxBcubeBase = 64;

/// The timeout for a transport that has none of its own.
inline constexpr std::chrono::milliseconds kDefaultTimeout = std::chrono::minutes(30);

/// Longer timeouts would overflow a clock's nanoseconds, here or in Gloo.
inline constexpr std::chrono::milliseconds kLongestTimeout = std::chrono::days(3650);

/// Options, completed from the environment and the defaults.
struct Settings {
  Mode mode = Mode::exact;
  Algorithm algorithm = Algorithm::automatic;
  int bcubeBase = 4;
  Compression compression = Compression::automatic;
  PinnedLink pinnedLink;
  bool sharedMemory = true;
  std::string hostId;
  std::optional<std::chrono::milliseconds> timeout;  // If empty, the transport's timeout applies.
  bool glooSyncPairs = true;
  std::optional<size_t> threads;  // By default, as many as cores are idle.
  bool singleCopy = true;
  /// Whether copies to shared memory may use REP MOVSB. ALLFOLD_ISA=portable turns this off, so
  /// that staging works as it does on Arm.
  bool stringStores = true;
  bool cudaIpc = true;
  bool log = false;
};

inline bool isLossy(Compression compression) {
  return compression == Compression::bfloat16 || compression == Compression::int8;
}

/// Reads a value of ALLFOLD_COMPRESS.
ALLFOLD_API Compression parseCompression(std::string_view text);

/// Whether the algorithm departs from the fixed reduction order, and so needs relaxed mode.
bool reorders(Algorithm algorithm, int bcubeBase);

/// Throws for a bad value, and for an algorithm that the mode does not allow.
ALLFOLD_API Settings resolveSettings(const Options& options);

/// The algorithm as ALLFOLD_ALGORITHM spells it.
std::string algorithmText(Algorithm algorithm, int bcubeBase);

/// Writes one line to standard error. Callers check Settings::log first.
ALLFOLD_API void logLine(std::string_view line);

}  // namespace allfold::detail
