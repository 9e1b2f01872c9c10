#include "accuracy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstring>
#include <iostream>
#include <random>

#include "json_file.h"

namespace bench {
namespace {

constexpr std::array<size_t, 3> kBucketCounts{2, 7, 64};

struct Accuracy {
  double error;    // The root mean square, relative to that of the exact sums.
  size_t changed;  // Elements whose bits depend on the buckets.
};

template <typename T>
long double valueOf(T x) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<long double>(x);
  } else {
    return static_cast<float>(x);
  }
}

template <typename T>
T nearest(long double x) {
  return static_cast<T>(static_cast<std::conditional_t<std::is_arithmetic_v<T>, T, float>>(x));
}

/// Normal random values on every rank, and their sums in extended precision.
template <typename T>
class Trial {
 public:
  Trial(allfold::Communicator& comm, size_t count) : comm_(comm), own_(count), exact_(count) {
    for (int rank = 0; rank < comm.size(); ++rank) {
      std::mt19937_64 random(static_cast<uint64_t>(rank));
      std::normal_distribution<double> normal;
      for (size_t i = 0; i < count; ++i) {
        const T value = nearest<T>(normal(random));
        exact_[i] += valueOf(value);
        own_[i] = rank == comm.rank() ? value : own_[i];
      }
    }
  }

  /// What rounding the exact sums would give.
  double leastError() const {
    std::vector<T> rounded(exact_.size());
    std::ranges::transform(exact_, rounded.begin(), nearest<T>);
    return errorOf(rounded);
  }

  std::optional<Accuracy> measure(const Contender& contender) const {
    const std::vector<T> whole = sumInBuckets(contender, 1);
    if (whole.empty()) {
      return std::nullopt;
    }
    std::vector<bool> changed(whole.size());
    for (const size_t buckets : kBucketCounts) {
      const std::vector<T> sums = sumInBuckets(contender, buckets);
      for (size_t i = 0; i < sums.size(); ++i) {
        changed[i] = changed[i] || valueOf(sums[i]) != valueOf(whole[i]);
      }
    }
    return Accuracy{errorOf(whole),
                    static_cast<size_t>(std::count(changed.begin(), changed.end(), true))};
  }

 private:
  /// Empty if the contender does not have the type.
  std::vector<T> sumInBuckets(const Contender& contender, size_t buckets) const {
    std::vector<T> data = own_;
    const size_t step = (data.size() + buckets - 1) / buckets;
    for (size_t first = 0; first < data.size(); first += step) {
      const Workload bucket{{allfold::dataTypeOf<T>, allfold::Op::sum},
                            std::min(step, data.size() - first)};
      const Call call = contender.prepare(bucket, &data[first], &data[first]);
      if (!call) {
        return {};
      }
      call();
      comm_.barrier();  // A peer's buffers must outlive its last messages.
    }
    return data;
  }

  double errorOf(const std::vector<T>& sums) const {
    long double error = 0;
    long double scale = 0;
    for (size_t i = 0; i < sums.size(); ++i) {
      error += std::pow(valueOf(sums[i]) - exact_[i], 2);
      scale += std::pow(exact_[i], 2);
    }
    return static_cast<double>(std::sqrt(error / scale));
  }

  allfold::Communicator& comm_;
  std::vector<T> own_;
  std::vector<long double> exact_;
};

}  // namespace

bool reportAccuracy(const Settings& settings, allfold::Communicator& comm,
                    std::span<const Contender> peers) {
  const bool prints = comm.rank() == 0;
  const JsonFile json(prints ? settings.jsonPath : "");
  nlohmann::ordered_json results{{"setup", comm.describe()}, {"ranks", comm.size()}};
  const auto prepare = [&](const Workload& workload, const void* in, void* out) {
    return prepareAllfold(comm, workload, in, out);
  };
  std::vector<Contender> contenders{
      {.name = "allfold", .prepare = prepare, .promise = promiseOf(comm)}};
  contenders.insert(contenders.end(), peers.begin(), peers.end());

  std::string table = fmt::format(
      "# allfold-bench: {}\n"
      "# error: of sums of normal random values, RMS and relative; least: that of rounding the "
      "exact sums\n# changed: elements that differ when the buffer is cut into {} buckets\n#\n"
      "#{:>11} {:>13} {:>24}{:>11}{:>11}{:>12}\n",
      comm.describe(), fmt::join(kBucketCounts, ", "), "count", "type", "contender", "error",
      "least", "changed");
  bool kept = true;
  for (const allfold::Reduction& reduction : settings.reductions) {
    withType(Workload{reduction, 0}.partType(), [&]<typename T>(T /*tag*/) {
      const size_t count = std::max<size_t>(settings.sizes.back() / sizeof(T), 1);
      const Trial<T> trial(comm, count);
      const std::string_view type = name(allfold::dataTypeOf<T>);
      const double least = trial.leastError();
      for (const Contender& contender : contenders) {
        if (const std::optional<Accuracy> found = trial.measure(contender)) {
          kept = kept && (contender.promise != Promise::oneOrder || found->changed == 0);
          table += fmt::format("{:>12} {:>13} {:>24}{:>11.2e}{:>11.2e}{:>12}\n", count, type,
                               contender.name, found->error, least, found->changed);
          results["accuracy"].push_back({{"count", count},
                                         {"type", type},
                                         {"contender", contender.name},
                                         {"error", found->error},
                                         {"least", least},
                                         {"changed", found->changed}});
        }
      }
    });
  }
  std::cout << (prints ? table : "") << std::flush;
  json.write(results);
  return kept;
}

}  // namespace bench
