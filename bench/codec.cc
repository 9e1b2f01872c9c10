// Times the lossless codec on one core, beside c-blosc2 if that was found, and checks each result.
// The data is coded in parts of 256 KiB, as a large call does. A file of float32 values may be
// given.
#include <allfold/half.h>
#include <allfold/reduce.h>

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <numbers>
#include <numeric>
#include <random>
#include <vector>

#ifdef ALLFOLD_BENCH_BLOSC
#include <blosc2.h>
#endif

#include "reduce/lossless.h"

namespace {

using allfold::detail::PackedReader;
using allfold::detail::PackedWriter;
using Bytes = std::vector<std::byte>;

constexpr size_t kCount = size_t{2} << 20;
constexpr size_t kPartBytes = 256 << 10;
constexpr size_t kRoom = kPartBytes + 64;

struct Sample {
  std::string name;
  size_t width;
  Bytes bytes;
};

struct Contender {
  std::string name;
  std::function<size_t(std::byte* out, const std::byte* values, size_t width)> pack;
  std::function<void(std::byte* values, const std::byte* in)> unpack;
};

template <typename Make>
Sample sampleOf(std::string name, Make make) {
  using Value = decltype(make(0));
  Bytes bytes(kCount * sizeof(Value));
  for (size_t i = 0; i < kCount; ++i) {
    const Value value = make(i);
    std::memcpy(&bytes[i * sizeof(Value)], &value, sizeof(Value));
  }
  return {std::move(name), sizeof(Value), std::move(bytes)};
}

std::vector<Sample> samplesFrom(const std::vector<float>& values) {
  using allfold::bfloat16;
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto at = [&](size_t i) { return values[i % values.size()]; };
  // The terms of a sum are near each other in the file, and so have a like scale.
  const auto sumOf = [&](size_t terms) {
    return [&, terms](size_t i) {
      float sum = 0;
      for (size_t term = 0; term < terms; ++term) {
        sum += static_cast<float>(bfloat16(at(i * terms + term)));
      }
      return sum;
    };
  };
  return {
      sampleOf("float64", [&](size_t i) { return at(i) * std::numbers::pi; }),
      sampleOf("float32", at),
      sampleOf("float16", [&](size_t i) { return allfold::float16(at(i)); }),
      sampleOf("bfloat16", [&](size_t i) { return bfloat16(at(i)); }),
      sampleOf("sum of 2 bfloat16", sumOf(2)),
      sampleOf("sum of 8 bfloat16", sumOf(8)),
      sampleOf("2% of rows", [&](size_t i) { return i / 768 % 50 == 0 ? at(i) : 0.0F; }),
      sampleOf("random bits", [&](size_t /*i*/) { return static_cast<uint32_t>(random()); }),
  };
}

std::vector<Contender> contenders() {
  std::vector<Contender> all{{"allfold",
                              [](std::byte* out, const std::byte* values, size_t width) {
                                PackedWriter writer;  // A new one, so that it tries every part.
                                writer.open(out, false);
                                writer.add({values, kPartBytes}, width);
                                return PackedWriter::lengthOf(out);
                              },
                              [](std::byte* values, const std::byte* in) {
                                PackedReader({in, kRoom}, 0).read({values, kPartBytes});
                              }}};
#ifdef ALLFOLD_BENCH_BLOSC
  blosc2_init();
  for (const char* codec : {"lz4", "zstd"}) {
    for (const int filter : {BLOSC_SHUFFLE, BLOSC_BITSHUFFLE}) {
      all.push_back({fmt::format("{}, {}", codec, filter == BLOSC_SHUFFLE ? "bytes" : "bits"),
                     [=](std::byte* out, const std::byte* values, size_t width) {
                       blosc1_set_compressor(codec);
                       // The fastest level of each that still tries every block.
                       return static_cast<size_t>(blosc2_compress(codec[0] == 'l' ? 5 : 1, filter,
                                                                  static_cast<int>(width), values,
                                                                  kPartBytes, out, kRoom));
                     },
                     [](std::byte* values, const std::byte* in) {
                       blosc2_decompress(in, kRoom, values, kPartBytes);
                     }});
    }
  }
#endif
  return all;
}

/// The median, in GB/s of plain bytes.
double rateOf(size_t bytes, const std::function<void(size_t part)>& work) {
  std::array<double, 9> seconds{};
  for (double& each : seconds) {
    const auto start = std::chrono::steady_clock::now();
    for (size_t part = 0; part < bytes / kPartBytes; ++part) {
      work(part);
    }
    each = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(seconds);
  return static_cast<double>(bytes) / seconds[seconds.size() / 2] * 1e-9;
}

void measure(const Sample& sample, const Contender& contender) {
  const size_t bytes = sample.bytes.size();
  Bytes packed(bytes / kPartBytes * kRoom);
  Bytes unpacked(bytes);
  std::vector<size_t> lengths(bytes / kPartBytes);
  const double packing = rateOf(bytes, [&](size_t part) {
    lengths[part] =
        contender.pack(&packed[part * kRoom], &sample.bytes[part * kPartBytes], sample.width);
  });
  const double unpacking = rateOf(bytes, [&](size_t part) {
    contender.unpack(&unpacked[part * kPartBytes], &packed[part * kRoom]);
  });
  if (unpacked != sample.bytes) {
    throw std::runtime_error(contender.name + " has changed " + sample.name);
  }
  const auto bits = static_cast<double>(8 * std::reduce(lengths.begin(), lengths.end()));
  fmt::print("{:20}{:14}{:10.2f}{:12.1f}{:14.1f}\n", sample.name, contender.name, bits / kCount,
             packing, unpacking);
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<float> values(argc > 1 ? std::filesystem::file_size(argv[1]) / sizeof(float)
                                     : kCount);
  if (argc > 1) {
    std::ifstream(argv[1], std::ios::binary)
        .read(reinterpret_cast<char*>(values.data()), std::ssize(values) * 4);
  } else {
    std::mt19937_64 random(0);  // NOLINT(bugprone-random-generator-seed)
    std::ranges::generate(values, [&, normal = std::normal_distribution<float>()]() mutable {
      return normal(random);
    });
  }
  if (values.empty()) {
    throw std::runtime_error("the file has no values");
  }
  fmt::print("{}\n{:20}{:14}{:>10}{:>12}{:>14}\n", allfold::instructionSet(), "data", "codec",
             "bits", "pack, GB/s", "unpack, GB/s");
  const std::vector<Contender> all = contenders();
  for (const Sample& sample : samplesFrom(values)) {
    for (const Contender& contender : all) {
      measure(sample, contender);
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "allfold-codec-bench: %s\n", error.what());
  return 1;
}
