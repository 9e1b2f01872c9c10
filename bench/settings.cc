#include "settings.h"

#include <allfold/custom.h>

#include <CLI/CLI.hpp>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "cluster_flags.h"
#include "contenders.h"

namespace bench {
namespace {

constexpr size_t kMaxRows = 100'000;

std::string squeezed(const std::string& text) {
  std::string word = CLI::detail::to_lower(text);
  std::erase_if(word, [](unsigned char letter) { return std::isspace(letter) != 0; });
  return word;
}

// As in nccl-tests, K, M and G are powers of 1024 however they are spelt. CLI11's own size
// transformer takes no fraction, such as 1.5M.
size_t parseSize(const std::string& text) {
  const std::string word = squeezed(text);
  const size_t split = std::min(word.find_first_not_of("0123456789."), word.size());
  const std::string unit = word.substr(split);
  double scale = unit.empty() || unit == "b" || unit == "bytes" ? 1 : 0;
  double power = 1;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    power *= 1024;
    if (unit == prefix || unit == prefix + "b" || unit == prefix + "i" || unit == prefix + "ib") {
      scale = power;
    }
  }
  double number = 0;
  if (scale == 0 || !CLI::detail::lexical_cast(word.substr(0, split), number) ||
      number * scale > 0x1p46) {
    throw CLI::ValidationError("'" + text + "' is not a size up to 64T, such as 512, 64K or 4MiB");
  }
  return static_cast<size_t>(number * scale);
}

const CLI::Validator& sizeInBytes() {
  static const CLI::Validator validator(
      [](std::string& text) {
        text = std::to_string(parseSize(text));
        return std::string();
      },
      "SIZE");
  return validator;
}

// CLI11's own range would call 1e3 out of it.
CLI::Validator wholeNumber(int least, int most) {
  const std::string range = std::to_string(least) + " to " + std::to_string(most);
  return {[=](std::string& text) {
            double number = 0;
            if (!CLI::detail::lexical_cast(CLI::detail::trim_copy(text), number) ||
                number != std::floor(number) || number < least || number > most) {
              return "'" + text + "' is not a whole number from " + range;
            }
            text = std::to_string(static_cast<int>(number));
            return std::string();
          },
          range};
}

CLI::Validator rootOrAll() {
  return {[](std::string& text) {
            if (squeezed(text) != "all") {
              return wholeNumber(0, allfold::Communicator::kMaxRanks - 1)(text);
            }
            text = std::to_string(Settings::kEveryRoot);
            return std::string();
          },
          "RANK"};
}

// CLI11 takes one for 0, false or the default, and it is mostly a shell variable that is not set.
void refuseEmptyValues(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    if (option->get_expected_min() > 0) {
      option->transform([](const std::string& text) {
        return squeezed(text).empty() ? throw CLI::ValidationError("its value is empty") : text;
      });
    }
  }
}

template <typename T>
std::vector<T> parseWord(const std::string& word, size_t known, T (*parse)(std::string_view)) {
  if (squeezed(word) != "all") {
    return {parse(word)};
  }
  std::vector<T> values(known);
  for (size_t i = 0; i < known; ++i) {
    values[i] = static_cast<T>(i);
  }
  return values;
}

std::optional<allfold::Reduction> registered(const std::string& word) try {
  return allfold::findReducer(word);
} catch (const allfold::Error&) {
  return std::nullopt;
}

// A pair without meaning is left out if "all" gave it, and otherwise goes on to be refused.
void addPairs(const std::string& typeWord, const std::string& opWord,
              std::vector<allfold::Reduction>& reductions) {
  const auto types = parseWord(typeWord, allfold::kDataTypeCount, allfold::parseDataType);
  const auto ops = parseWord(opWord, allfold::kOpCount, allfold::parseOp);
  for (const allfold::DataType type : types) {
    for (const allfold::Op op : ops) {
      const double factor = op != allfold::Op::scaledSum        ? 1
                            : type <= allfold::DataType::uint64 ? 3
                                                                : 0.75;
      if (allfold::supports(type, op) || types.size() * ops.size() == 1) {
        reductions.emplace_back(type, op, factor);
      }
    }
  }
}

std::vector<allfold::Reduction> parseReductions(const std::vector<std::string>& types,
                                                const std::vector<std::string>& ops) try {
  std::vector<allfold::Reduction> reductions;
  for (const std::string& op : ops) {
    if (const auto custom = registered(op)) {
      reductions.push_back(*custom);
      continue;
    }
    for (const std::string& type : types) {
      addPairs(type, op, reductions);
    }
  }
  return reductions;
} catch (const allfold::Error& error) {
  throw CLI::ValidationError("--datatype or --op", error.what());
}

Collective parseCollective(std::string_view text) {
  const auto letters = [](std::string_view name) {
    std::string word = squeezed(std::string(name));
    std::erase_if(word, [](char letter) { return letter == '-' || letter == '_'; });
    return word;
  };
  const auto* found = std::ranges::find(kCollectiveNames, letters(text), letters);
  if (found == kCollectiveNames.end()) {
    throw CLI::ValidationError("--collective", "'" + std::string(text) + "' is not one of: " +
                                                   CLI::detail::join(kCollectiveNames, ", ") +
                                                   ", all");
  }
  return static_cast<Collective>(found - kCollectiveNames.begin());
}

void checkCombination(const Settings& settings) {
  // Each rank has at least the input and a buffer.
  const size_t largest = std::ranges::max(settings.sizes);
  if (const auto memory = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
      2 * largest > memory) {
    throw CLI::ValidationError("--sizes or --maxbytes",
                               "two buffers of " + std::to_string(largest) +
                                   " bytes do not fit in this machine's memory of " +
                                   std::to_string(memory));
  }
  const bool onlyAllreduce = settings.collectives == std::vector{Collective::allreduce};
  if (settings.viewRow > 0 && !onlyAllreduce) {
    throw CLI::ValidationError("--view", "it is for allreduce only");
  }
  if (settings.overlap >= 0 && !onlyAllreduce) {
    throw CLI::ValidationError("--overlap", "it is for allreduce only");
  }
  if ((settings.overlap >= 0 || settings.accuracy) &&
      std::ranges::count(settings.peers, "floor") > 0) {
    throw CLI::ValidationError("--peers", "the floor goes with neither --overlap nor --accuracy");
  }
  const auto isFloatSum = [](const allfold::Reduction& reduction) {
    return Workload{reduction, 0}.isClassic() && reduction.op() == allfold::Op::sum &&
           reduction.type() > allfold::DataType::uint64;
  };
  if (settings.accuracy &&
      !(onlyAllreduce && std::ranges::all_of(settings.reductions, isFloatSum))) {
    throw CLI::ValidationError("--accuracy", "it is for allreduce, sum and real floating types");
  }
}

std::vector<size_t> sweep(size_t first, size_t last, size_t factor, size_t step) {
  if (first > last) {
    throw CLI::ValidationError("--minbytes", "it is above --maxbytes");
  }
  std::vector<size_t> sizes;
  for (size_t size = first; size <= last;
       size = step > 0 ? size + step : std::max<size_t>(size * factor, 1)) {
    sizes.push_back(size);
    if (sizes.size() > kMaxRows) {
      throw CLI::ValidationError("--stepbytes", "it gives more than 100000 sizes");
    }
  }
  return sizes;
}

void chooseContenders(Settings& settings, const std::string& engine,
                      std::vector<std::string> peers) {
  const bool hasMpi = settings.storePath.empty();
  settings.overGloo = engine == "gloo" || !hasMpi;
  if (settings.overGloo && !kHasGloo) {
    throw CLI::ValidationError("--engine or --store", "this build has no Gloo");
  }
  if (hasMpi && !kHasMpi) {
    throw CLI::ValidationError("--store", "this build has no MPI, so it needs one");
  }
  if (peers.empty()) {
    peers = {hasMpi ? "mpi" : "none", kHasGloo ? "gloo" : "none"};
  }
  for (const std::string& peer : peers) {
    std::string name = squeezed(peer);
    std::ranges::replace(name, '_', '-');
    if (name == "none") {
      continue;
    }
    if (!isPeerName(name)) {
      throw CLI::ValidationError("--peers", "'" + peer + "' is not one of: " + peerNames());
    }
    settings.peers.push_back(name);
  }
  if (!hasMpi && (engine == "mpi" || std::ranges::count(settings.peers, "mpi") > 0)) {
    throw CLI::ValidationError("--store", "it runs without MPI, which is then no engine or peer");
  }
}

}  // namespace

Settings parseSettings(CLI::App& app, int argc, char** argv) {
  Settings settings;
  size_t first = 8;
  size_t last = size_t{32} << 20;
  size_t factor = 2;
  size_t step = 0;
  std::vector<std::string> collectives{"allreduce"};
  std::vector<std::string> types{"float"};
  std::vector<std::string> ops{"sum"};
  std::vector<std::string> peers;
  std::vector<std::string> libraries;
  std::string engine;
  int gpus = 1;

  auto* from =
      app.add_option("-b,--minbytes", first, "Smallest size (8)")->transform(sizeInBytes());
  auto* to = app.add_option("-e,--maxbytes", last, "Largest size (32M)")->transform(sizeInBytes());
  auto* times = app.add_option("-f,--stepfactor", factor, "Factor between sizes (2)")
                    ->transform(wholeNumber(2, 65536));
  auto* plus = app.add_option("-i,--stepbytes", step, "Difference between sizes, instead of -f")
                   ->transform(sizeInBytes())
                   ->excludes(times);
  app.add_option("--sizes", settings.sizes, "A list of sizes, instead of a range")
      ->delimiter(',')
      ->transform(sizeInBytes())
      ->excludes(from, to, times, plus);
  app.add_option("--collective", collectives,
                 CLI::detail::join(kCollectiveNames, ", ") + ", or all (allreduce)")
      ->delimiter(',');
  app.add_option("-d,--datatype", types, "Types, such as float, half, bf16, int32, or all (float)")
      ->delimiter(',');
  app.add_option("-o,--op", ops,
                 "Operations, such as sum, prod, avg, a loaded reducer, or all (sum)")
      ->delimiter(',');
  app.add_option("--reducers", libraries, "Shared libraries to load reducers from");
  app.add_option("--view", settings.viewRow,
                 "Give allfold rows of this many elements, with gaps as long")
      ->transform(wholeNumber(1, 1'000'000'000));
  app.add_option("-n,--iters", settings.iterations, "Calls timed per turn (20; fewer if large)")
      ->transform(wholeNumber(1, 1'000'000'000));
  app.add_option("-w,--warmup_iters", settings.warmups, "Calls before the first turn (5)")
      ->transform(wholeNumber(0, 1'000'000'000));
  app.add_option("-c,--check", settings.check,
                 "1 checks every contender's result, 0 none (1; 0 with --hosts)");
  app.add_option("-r,--root", settings.root,
                 "The root of the collectives that have one, or all (0)")
      ->transform(rootOrAll());
  app.add_option("-g,--ngpus", gpus, "GPUs for each rank, as in nccl-tests. It must be 1");
  app.add_option("--turns", settings.turns, "Turns per contender (7, or more within 0.5 s)")
      ->transform(wholeNumber(1, 1'000'000));
  app.add_option("-p,--peers", peers, "What to compare with (mpi,gloo): " + peerNames())
      ->delimiter(',');
  app.add_flag(
      "--rewrite,!--no-rewrite", settings.rewrite,
      "Write the input afresh before every call, or time a loop on the same buffer (rewrite)");
  app.add_flag("--busy", settings.busy, "Run a busy thread beside each rank, as a data loader is");
  app.add_option("--skew", settings.skew,
                 "Microseconds by which the last rank is late for each call; they are not counted")
      ->transform(wholeNumber(0, 1'000'000));
  const std::map<std::string, Data> kinds{
      {"normal", Data::normal}, {"rows", Data::rows}, {"bits", Data::bits}};
  app.add_option("--data", settings.data,
                 "Normal values; one row of them in 50, among zeros; or random bits (normal)")
      ->transform(CLI::CheckedTransformer(kinds, CLI::ignore_case).description("normal|rows|bits"));
  app.add_flag("--variable", settings.variable,
               "Give the ranks blocks of unequal lengths, in the collectives that have blocks");
  app.add_flag("--out-of-place", settings.outOfPlace, "Use separate input and output buffers");
  auto* shared = app.add_flag("--shared-buffers", settings.sharedBuffers,
                              "Give allfold buffers from Communicator::allocate");
  auto* device = app.add_flag("--device", settings.device,
                              "Use GPU buffers, which the peers copy to the host and back")
                     ->excludes(shared);
  auto* overlap =
      app.add_option(
             "--overlap", settings.overlap,
             "Time a step of 8 asynchronous calls, each after so many microseconds of computing")
          ->transform(wholeNumber(0, 10'000'000))
          ->excludes(device, "--view");
  app.add_flag("--accuracy", settings.accuracy,
               "Show errors and changes with bucket size at the last size, instead of times")
      ->excludes(device, shared, overlap);
  app.add_option("--engine", engine,
                 "What allfold's communicator is made from (mpi; sim with --hosts)")
      ->transform(CLI::IsMember({"mpi", "gloo", "sim"}, squeezed));
  app.add_option("--json", settings.jsonPath, "Also write the results to this file");
  app.add_option("--store", settings.storePath,
                 "Run without MPI: ranks read RANK and WORLD_SIZE, and meet in this empty folder")
      ->check(CLI::ExistingDirectory);
  app.add_option("--interface", settings.interface, "The network interface for Gloo");
  CLI::Option* hosts = addClusterFlags(app, settings.cluster);
  for (const char* real :
       {"--view", "--peers", "--busy", "--skew", "--overlap", "--data", "--shared-buffers",
        "--device", "--accuracy", "--store", "--interface"}) {
    hosts->excludes(real);
  }
  refuseEmptyValues(app);
  app.parse(argc, argv);

  if (settings.sizes.empty()) {
    settings.sizes = sweep(from->empty() ? std::min(first, last) : first,
                           to->empty() ? std::max(first, last) : last, factor, step);
  }
  for (const std::string& library : libraries) {
    allfold::loadReducers(library);
  }
  settings.reductions = parseReductions(types, ops);
  for (const std::string& word : collectives) {
    std::ranges::copy(parseWord(word, kCollectiveNames.size(), parseCollective),
                      std::back_inserter(settings.collectives));
  }
  if (gpus != 1) {
    throw CLI::ValidationError("--ngpus", "a rank uses one GPU at most; start a rank for each");
  }
  if (!engine.empty() && (engine == "sim") == hosts->empty()) {
    throw CLI::ValidationError("--engine", "sim needs --hosts, and no other engine takes it");
  }
  if (hosts->empty()) {
    chooseContenders(settings, engine, peers);
  } else if (app.count("--check") == 0) {
    settings.check = false;  // It takes memory for all the ranks' buffers.
  }
  checkCombination(settings);
  return settings;
}

std::vector<std::pair<Collective, int>> tablesOf(const Settings& settings, int ranks) {
  if (settings.root >= ranks) {
    throw std::runtime_error("--root is " + std::to_string(settings.root) +
                             ", but there are only " + std::to_string(ranks) + " ranks");
  }
  std::vector<std::pair<Collective, int>> tables;
  for (const Collective collective : settings.collectives) {
    for (int root = 0; root < ranks; ++root) {
      if (hasRoot(collective) ? settings.root == Settings::kEveryRoot || settings.root == root
                              : root == 0) {
        tables.emplace_back(collective, root);
      }
    }
  }
  return tables;
}

}  // namespace bench
