// Settings of a Communicator.
#pragma once

#include <allfold/config.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace allfold {

enum class Mode : uint8_t {
  /// Reduces in one fixed order and rounds once, so the results are bitwise identical whatever the
  /// algorithm or the placement of ranks.
  exact,
  /// Allows any order, and 16-bit partial results. All ranks of a call still get the same result.
  relaxed,
};

/// How allreduce moves data; docs/algorithms.md compares them.
enum class Algorithm : uint8_t {
  automatic,
  direct,
  recursiveDoubling,
  halvingDoubling,
  bcube,          ///< Needs relaxed mode unless its base is a power of two.
  ring,           ///< Needs relaxed mode.
  segmentedRing,  ///< Needs relaxed mode.
  hierarchical,
};

/// The form in which floats travel between hosts; see docs/compression.md. `bfloat16` and `int8`
/// are lossy, and apply to large sums. The other values never change a result.
enum class Compression : uint8_t {
  none,
  bfloat16,
  int8,       ///< With a scale for every 32 values.
  lossless,   ///< Lossless compression on every link that is not encrypted.
  automatic,  ///< Lossless compression where the link is slow enough for it to save time.
};

ALLFOLD_API std::string_view name(Mode mode) noexcept;
ALLFOLD_API std::string_view name(Algorithm algorithm) noexcept;
ALLFOLD_API std::string_view name(Compression compression) noexcept;

/// An option that is not set comes from its environment variable, or else has its default.
/// Mode, algorithm, base and lossy compression must be the same on all ranks.
struct Options {
  /// ALLFOLD_MODE. Default: exact.
  std::optional<Mode> mode{};

  /// ALLFOLD_ALGORITHM. Default: automatic.
  std::optional<Algorithm> algorithm{};

  /// The group size of Algorithm::bcube, 2 to 64. ALLFOLD_ALGORITHM=bcube:8 sets it. Default: 4.
  std::optional<int> bcubeBase{};

  /// ALLFOLD_SHM: whether this rank shares memory with others on its host. Default: true.
  std::optional<bool> sharedMemory{};

  /// ALLFOLD_HOST_ID: ranks with different values never share memory.
  std::optional<std::string> hostId{};

  /// ALLFOLD_TIMEOUT: the longest wait for another rank; zero waits for ever.
  /// Default: the Gloo context's timeout, and 30 minutes over MPI.
  std::optional<std::chrono::milliseconds> timeout{};

  /// ALLFOLD_GLOO_SYNC: whether Gloo's TCP pairs are driven by the calling thread, which is faster.
  /// It takes effect only if every rank allows it. Default: true.
  std::optional<bool> glooSyncPairs{};

  /// ALLFOLD_LOG: whether choices are reported on standard error. Default: false.
  std::optional<bool> log{};

  /// ALLFOLD_COMPRESS. If any rank chooses `none`, no rank compresses. Default: automatic.
  std::optional<Compression> compression{};
};

/// Reads a value of ALLFOLD_ALGORITHM, such as "halving-doubling" or "bcube:8", into `options`.
ALLFOLD_API void parseAlgorithm(std::string_view text, Options& options);

}  // namespace allfold
