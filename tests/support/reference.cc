#include "support/reference.h"

#include <cstring>
#include <random>

#include "support/minifloat.h"

namespace allfold::test {
namespace {

template <typename T>
struct Plain {
  using Stored = T;
  using Value = T;
  static T load(T stored) { return stored; }
  static T finish(T value) { return value; }
};

template <const Minifloat& kFormat>
struct Small {
  using Stored = uint16_t;
  using Value = float;
  static float load(Stored stored) { return static_cast<float>(kFormat.decode(stored)); }
  static Stored finish(float value) { return static_cast<Stored>(kFormat.encode(value)); }
};

template <typename Visit>
auto withFormat(DataType type, Visit visit) {
  switch (type) {
    case DataType::int8:
      return visit(Plain<int8_t>());
    case DataType::uint8:
      return visit(Plain<uint8_t>());
    case DataType::int16:
      return visit(Plain<int16_t>());
    case DataType::uint16:
      return visit(Plain<uint16_t>());
    case DataType::int32:
      return visit(Plain<int32_t>());
    case DataType::uint32:
      return visit(Plain<uint32_t>());
    case DataType::int64:
      return visit(Plain<int64_t>());
    case DataType::uint64:
      return visit(Plain<uint64_t>());
    case DataType::float16:
      return visit(Small<kFloat16>());
    case DataType::bfloat16:
      return visit(Small<kBfloat16>());
    case DataType::float32:
      return visit(Plain<float>());
    case DataType::float64:
      break;
  }
  return visit(Plain<double>());
}

template <typename T>
T read(const void* values, size_t index) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(values) + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void write(Bytes& values, size_t index, T value) {
  std::memcpy(&values[index * sizeof(T)], &value, sizeof(T));
}

template <std::integral T>
T combine(Op op, T a, T b) {
  const auto x = static_cast<uint64_t>(+a);
  const auto y = static_cast<uint64_t>(+b);
  switch (op) {
    case Op::sum:
      return static_cast<T>(x + y);
    case Op::product:
      return static_cast<T>(x * y);
    case Op::max:
      return std::max(a, b);
    default:
      return std::min(a, b);
  }
}

template <std::floating_point T>
T combine(Op op, T a, T b) {
  if (op == Op::sum || op == Op::product) {
    return op == Op::sum ? a + b : a * b;
  }
  if (std::isnan(a) || std::isnan(b)) {
    return std::numeric_limits<T>::quiet_NaN();
  }
  const bool below = a == b ? std::signbit(a) : a < b;
  return below == (op == Op::min) ? a : b;
}

template <typename Format>
typename Format::Value foldAt(Op op, std::span<const Bytes> sources, size_t index) {
  if (sources.size() == 1) {
    return Format::load(read<typename Format::Stored>(sources[0].data(), index));
  }
  const size_t half = std::bit_floor(sources.size() - 1);
  return combine(op, foldAt<Format>(op, sources.first(half), index),
                 foldAt<Format>(op, sources.subspan(half), index));
}

template <typename Format>
typename Format::Stored draw(std::mt19937_64& random) {
  using Value = typename Format::Value;
  using Limits = std::numeric_limits<Value>;
  const uint64_t bits = random();
  const uint64_t choice = random();
  if (choice % 32 == 0) {
    const std::array<Value, 8> edges{0,
                                     static_cast<Value>(-0.0),
                                     1,
                                     Limits::max(),
                                     Limits::lowest(),
                                     Limits::denorm_min(),
                                     Limits::infinity(),
                                     Limits::quiet_NaN()};
    return Format::finish(edges[bits % edges.size()]);
  }
  if (std::integral<Value> || choice % 32 == 1) {
    return read<typename Format::Stored>(&bits, 0);
  }
  const double unit = static_cast<double>(static_cast<int64_t>(bits)) * 0x1p-63;
  return Format::finish(static_cast<Value>(unit * static_cast<double>(1 << (choice >> 61))));
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Pair& pair) {
  return stream << name(pair.type) << ' ' << name(pair.op);
}

std::vector<Pair> allPairs() {
  std::vector<Pair> pairs;
  for (int type = 0; type <= static_cast<int>(DataType::float64); ++type) {
    for (const Op op : {Op::sum, Op::product, Op::max, Op::min}) {
      pairs.push_back({static_cast<DataType>(type), op});
    }
  }
  return pairs;
}

Bytes randomValues(DataType type, size_t count, uint64_t seed) {
  return withFormat(type, [&]<typename Format>(Format) {
    std::mt19937_64 random(seed);
    Bytes values(count * sizeof(typename Format::Stored));
    for (size_t i = 0; i < count; ++i) {
      write(values, i, draw<Format>(random));
    }
    return values;
  });
}

Bytes expectedFold(Pair pair, std::span<const Bytes> sources) {
  return withFormat(pair.type, [&]<typename Format>(Format) {
    Bytes result(sources[0].size());
    for (size_t i = 0; i < result.size() / sizeof(typename Format::Stored); ++i) {
      write(result, i, Format::finish(foldAt<Format>(pair.op, sources, i)));
    }
    return result;
  });
}

testing::AssertionResult sameValues(DataType type, const void* actual, const Bytes& expected) {
  return withFormat(type, [&]<typename Format>(Format) {
    using Stored = typename Format::Stored;
    using Raw = std::array<std::byte, sizeof(Stored)>;
    for (size_t i = 0; i < expected.size() / sizeof(Stored); ++i) {
      if (read<Raw>(actual, i) != read<Raw>(expected.data(), i)) {
        const auto got = Format::load(read<Stored>(actual, i));
        const auto wanted = Format::load(read<Stored>(expected.data(), i));
        if (!std::isnan(got) || !std::isnan(wanted)) {
          return testing::AssertionFailure()
                 << "element " << i << " of " << expected.size() / sizeof(Stored) << " is " << +got
                 << ", not " << +wanted;
        }
      }
    }
    return testing::AssertionSuccess();
  });
}

}  // namespace allfold::test
