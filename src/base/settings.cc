#include "base/settings.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "base/text.h"

namespace allfold {
namespace detail {
namespace {

constexpr auto kIsas = std::to_array<Named<Isa>>({
    {"portable", Isa::portable},
    {"neon", Isa::neon},
    {"avx2", Isa::avx2},
    {"avx512", Isa::avx512},
    {"avx512fp16", Isa::avx512fp16},
    {"scalar", Isa::portable},
    {"auto", Isa::avx512fp16},
});

constexpr auto kModes = std::to_array<Named<Mode>>({
    {"exact", Mode::exact},
    {"relaxed", Mode::relaxed},
    {"strict", Mode::exact},
    {"default", Mode::exact},
});

constexpr auto kAlgorithms = std::to_array<Named<Algorithm>>({
    {"auto", Algorithm::automatic},
    {"direct", Algorithm::direct},
    {"recursive-doubling", Algorithm::recursiveDoubling},
    {"halving-doubling", Algorithm::halvingDoubling},
    {"bcube", Algorithm::bcube},
    {"ring", Algorithm::ring},
    {"segmented-ring", Algorithm::segmentedRing},
    {"hierarchical", Algorithm::hierarchical},
    {"automatic", Algorithm::automatic},
});

constexpr auto kCompressions = std::to_array<Named<Compression>>({
    {"auto", Compression::automatic},
    {"lossless", Compression::lossless},
    {"none", Compression::none},
    {"bfloat16", Compression::bfloat16},
    {"int8", Compression::int8},
    {"automatic", Compression::automatic},
    {"bf16", Compression::bfloat16},
    {"off", Compression::none},
    {"0", Compression::none},
    {"false", Compression::none},
    {"no", Compression::none},
});

constexpr auto kSwitches = std::to_array<Named<bool>>({
    {"0", false},
    {"1", true},
    {"off", false},
    {"on", true},
    {"false", false},
    {"true", true},
    {"no", false},
    {"yes", true},
});

constexpr auto kMillisecondsPer = std::to_array<Named<double>>({
    {"", 1e3},
    {"ms", 1},
    {"s", 1e3},
    {"sec", 1e3},
    {"second", 1e3},
    {"seconds", 1e3},
    {"m", 6e4},
    {"min", 6e4},
    {"minute", 6e4},
    {"minutes", 6e4},
    {"h", 3.6e6},
    {"hour", 3.6e6},
    {"hours", 3.6e6},
});

/// Returns an environment variable's value, or nothing if it is unset or "auto".
std::optional<std::string_view> unlessAutomatic(const char* name) {
  const auto text = variable(name);
  const std::string word = normalize(text.value_or(""));
  return word == "auto" || word == "automatic" ? std::nullopt : text;
}

template <typename T, size_t N>
T choose(const std::optional<T>& option, const char* name, const std::array<Named<T>, N>& table,
         T fallback) {
  if (option) {
    return *option;
  }
  const auto text = variable(name);
  return text ? parseName(table, *text, name) : fallback;
}

std::chrono::milliseconds parseTimeout(std::string_view text) {
  const auto [number, unit] = splitQuantity(text);
  if (const auto scale = valueIn(kMillisecondsPer, unit); scale && number >= 0) {
    const auto longest = static_cast<double>(kLongestTimeout.count());
    return std::chrono::milliseconds(std::llround(std::min(std::ceil(number * *scale), longest)));
  }
  refuse("ALLFOLD_TIMEOUT is '", text, "'; it must be a time such as 30 (seconds), 500ms, 2.5s, ",
         "10min or 1h, or 0 for no limit");
}

size_t parseThreads(std::string_view text) {
  constexpr size_t kMost = 64;
  size_t threads = 0;
  const char* end = std::to_address(text.end());
  if (std::from_chars(std::to_address(text.begin()), end, threads).ptr != end || threads < 1 ||
      threads > kMost) {
    refuse("ALLFOLD_THREADS is '", text, "'; it must be auto, or a whole number from 1 to ", kMost);
  }
  return threads;
}

void readAlgorithm(std::string_view text, std::string_view what, Options& options) {
  const size_t split = std::min(text.find_first_of(":=0123456789"), text.size());
  const Algorithm algorithm = parseName(kAlgorithms, text.substr(0, split), what);
  if (split < text.size()) {
    const bool separated = text[split] == ':' || text[split] == '=';
    std::istringstream digits{std::string(text.substr(separated ? split + 1 : split))};
    digits.imbue(std::locale::classic());
    int base = 0;
    std::string rest;
    if (algorithm != Algorithm::bcube) {
      refuse(what, " is '", text, "'; only bcube takes a base, as in bcube:8");
    }
    if (!(digits >> base) || digits >> rest) {
      refuse(what, " is '", text, "'; the base after 'bcube' is missing, or not a whole number ",
             "from 2 to ", kMaxBcubeBase);
    }
    options.bcubeBase = base;
  }
  options.algorithm = algorithm;
}

void resolveAlgorithm(const Options& options, Settings& settings) {
  Options fromText;
  if (const auto text = variable("ALLFOLD_ALGORITHM"); text && !options.algorithm) {
    readAlgorithm(*text, "ALLFOLD_ALGORITHM", fromText);
  }
  settings.algorithm = options.algorithm.value_or(fromText.algorithm.value_or(settings.algorithm));
  settings.bcubeBase = options.bcubeBase.value_or(fromText.bcubeBase.value_or(settings.bcubeBase));
  if (settings.mode > Mode::relaxed || settings.algorithm > Algorithm::hierarchical) {
    refuse("the mode or the algorithm is outside its enumeration");
  }
  if (settings.bcubeBase < 2 || settings.bcubeBase > kMaxBcubeBase) {
    refuse("the base of bcube (ALLFOLD_ALGORITHM or Options::bcubeBase) is ", settings.bcubeBase,
           "; it must be 2 to ", kMaxBcubeBase);
  }
  if (reorders(settings.algorithm, settings.bcubeBase) && settings.mode == Mode::exact) {
    refuse("the algorithm ", algorithmText(settings.algorithm, settings.bcubeBase),
           " cannot keep the one order of reduction, so its bits would differ; it needs ",
           "ALLFOLD_MODE=relaxed or Mode::relaxed");
  }
}

}  // namespace

std::string_view name(Isa isa) noexcept {
  return nameIn(kIsas, isa);
}

Isa isaCap() {
  return choose<Isa>(std::nullopt, "ALLFOLD_ISA", kIsas, Isa::avx512fp16);
}

bool reportSetting() {
  return choose<bool>(std::nullopt, "ALLFOLD_REPORT", kSwitches, false);
}

Compression parseCompression(std::string_view text) {
  return parseName(kCompressions, text, "the compression");
}

bool reorders(Algorithm algorithm, int bcubeBase) {
  return algorithm == Algorithm::ring || algorithm == Algorithm::segmentedRing ||
         (algorithm == Algorithm::bcube && !std::has_single_bit(static_cast<unsigned>(bcubeBase)));
}

Settings resolveSettings(const Options& options) {
  Settings settings;
  settings.mode = choose(options.mode, "ALLFOLD_MODE", kModes, settings.mode);
  resolveAlgorithm(options, settings);
  settings.compression =
      choose(options.compression, "ALLFOLD_COMPRESS", kCompressions, settings.compression);
  if (settings.compression > Compression::automatic) {
    refuse("the compression is outside its enumeration");
  }
  if (const auto text = unlessAutomatic("ALLFOLD_LATENCY")) {
    settings.pinnedLink.latency = parseLatency(*text, "ALLFOLD_LATENCY", "auto, or ");
  }
  if (const auto text = unlessAutomatic("ALLFOLD_BANDWIDTH")) {
    settings.pinnedLink.byteTime = parseBandwidth(*text, "ALLFOLD_BANDWIDTH", "auto, or ");
  }
  settings.sharedMemory = choose(options.sharedMemory, "ALLFOLD_SHM", kSwitches, true);
  settings.glooSyncPairs = choose(options.glooSyncPairs, "ALLFOLD_GLOO_SYNC", kSwitches, true);
  if (const auto text = unlessAutomatic("ALLFOLD_THREADS")) {
    settings.threads = parseThreads(*text);
  }
  settings.singleCopy = choose<bool>(std::nullopt, "ALLFOLD_SINGLE_COPY", kSwitches, true);
  settings.stringStores = isaCap() != Isa::portable;
  settings.cudaIpc = choose<bool>(std::nullopt, "ALLFOLD_CUDA_IPC", kSwitches, true);
  settings.log = choose(options.log, "ALLFOLD_LOG", kSwitches, false);
  reportSetting();  // Called only to reject a bad ALLFOLD_REPORT.
  settings.hostId = options.hostId.value_or(std::string(variable("ALLFOLD_HOST_ID").value_or("")));
  if (options.timeout) {
    if (options.timeout->count() < 0) {
      refuse("Options::timeout is negative");
    }
    settings.timeout = std::min(*options.timeout, kLongestTimeout);
  } else if (const auto text = variable("ALLFOLD_TIMEOUT")) {
    settings.timeout = parseTimeout(*text);
  }
  return settings;
}

std::string algorithmText(Algorithm algorithm, int bcubeBase) {
  return algorithm == Algorithm::bcube ? concat("bcube:", bcubeBase)
                                       : std::string(allfold::name(algorithm));
}

void logLine(std::string_view line) {
  // One write, so that the lines of several ranks do not mix.
  static_cast<void>(std::fputs(concat("allfold: ", line, "\n").c_str(), stderr));
}

}  // namespace detail

std::string_view name(Mode mode) noexcept {
  return nameIn(detail::kModes, mode);
}

std::string_view name(Algorithm algorithm) noexcept {
  return nameIn(detail::kAlgorithms, algorithm);
}

std::string_view name(Compression compression) noexcept {
  return nameIn(detail::kCompressions, compression);
}

void parseAlgorithm(std::string_view text, Options& options) {
  detail::readAlgorithm(text, "the algorithm", options);
}

}  // namespace allfold
