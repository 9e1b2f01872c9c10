#include "support/reference.h"

#include <complex>
#include <cstring>
#include <functional>
#include <random>

#include "support/minifloat.h"

namespace allfold::test {
namespace {

// A format says how values are stored. `finish` rounds once from whatever it is given.

template <typename T>
struct Plain {
  using Stored = T;
  using Value = T;
  static T load(T stored) { return stored; }
  static T finish(auto value) { return static_cast<T>(value); }
};

template <const Minifloat& kFormat, typename Bits>
struct Small {
  using Stored = Bits;
  using Value = float;
  static float load(Stored stored) { return static_cast<float>(kFormat.decode(stored)); }
  static Stored finish(double value) { return static_cast<Stored>(kFormat.encode(value)); }
};

template <typename Visit>
auto withFormat(DataType type, Visit visit) {
  switch (type) {
    case DataType::int8:
      return visit(Plain<int8_t>());
    case DataType::boolean:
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
    case DataType::float8_e4m3fn:
      return visit(Small<kE4m3fn, uint8_t>());
    case DataType::float8_e5m2:
      return visit(Small<kE5m2, uint8_t>());
    case DataType::float16:
      return visit(Small<kFloat16, uint16_t>());
    case DataType::bfloat16:
      return visit(Small<kBfloat16, uint16_t>());
    case DataType::complex64:
    case DataType::float32:
      return visit(Plain<float>());
    case DataType::complex128:
    case DataType::float64:
      break;
  }
  return visit(Plain<double>());
}

bool isComplex(DataType type) {
  return type == DataType::complex64 || type == DataType::complex128;
}

template <typename T>
T read(const void* values, size_t index) {
  T value;
  std::memcpy(static_cast<void*>(&value), static_cast<const std::byte*>(values) + index * sizeof(T),
              sizeof(T));
  return value;
}

template <typename T>
void write(Bytes& values, size_t index, T value) {
  std::memcpy(&values[index * sizeof(T)], &value, sizeof(T));
}

/// One position of all the sources.
struct Column {
  Pair pair;
  std::span<const Bytes> sources;
  bool local;
  size_t index;

  template <typename T>
  T at(size_t rank) const {
    return read<T>(sources[rank].data(), index);
  }

  double factor(size_t rank) const { return pair.on(local ? 0 : static_cast<int>(rank)).factor(); }

  /// The one order.
  template <typename Load, typename Combine>
  auto fold(Load load, Combine combine, size_t first = 0, size_t size = 0) const
      -> decltype(load(first)) {
    size = size > 0 ? size : sources.size();
    if (size == 1) {
      return load(first);
    }
    const size_t half = std::bit_floor(size - 1);
    return combine(fold(load, combine, first, half),
                   fold(load, combine, first + half, size - half));
  }
};

constexpr auto kGreater = [](auto a, auto b) { return std::max(a, b); };
constexpr auto kLesser = [](auto a, auto b) { return std::min(a, b); };

template <std::integral T>
T foldIntegers(const Column& column) {
  const auto value = [&](size_t rank) { return column.at<T>(rank); };
  const auto wide = [&](size_t rank) { return static_cast<uint64_t>(+value(rank)); };
  const auto truth = [&](size_t rank) { return value(rank) != 0; };
  const auto magnitude = [&](size_t rank) {
    return std::cmp_less(value(rank), 0) ? 0 - wide(rank) : wide(rank);
  };
  const auto scaled = [&](size_t rank) {
    return wide(rank) * static_cast<uint64_t>(static_cast<int64_t>(column.factor(rank)));
  };
  const auto result = [&](auto load, auto combine) {
    return static_cast<T>(column.fold(load, combine));
  };
  Op op = column.pair.op;
  if (column.pair.type == DataType::boolean) {
    op = op == Op::sum || op == Op::max || op == Op::bitOr ? Op::logicalOr : op;
    op = op == Op::product || op == Op::min || op == Op::bitAnd ? Op::logicalAnd : op;
    op = op == Op::bitXor ? Op::logicalXor : op;
  }
  switch (op) {
    case Op::sum:
      return result(wide, std::plus());
    case Op::product:
      return result(wide, std::multiplies());
    case Op::max:
      return result(value, kGreater);
    case Op::min:
      return result(value, kLesser);
    case Op::scaledSum:
      return result(scaled, std::plus());
    case Op::bitAnd:
      return result(wide, std::bit_and());
    case Op::bitOr:
      return result(wide, std::bit_or());
    case Op::bitXor:
      return result(wide, std::bit_xor());
    case Op::logicalAnd:
      return result(truth, std::logical_and());
    case Op::logicalOr:
      return result(truth, std::logical_or());
    case Op::logicalXor:
      return result(truth, std::not_equal_to());
    case Op::maxAbs:
      return result(magnitude, kGreater);
    case Op::norm1:
      return result(magnitude, std::plus());
    default:
      break;
  }
  using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
  const auto total = static_cast<Wide>(column.fold(wide, std::plus()));
  const auto ranks = static_cast<Wide>(column.sources.size());
  return static_cast<T>(total / ranks - (std::cmp_less(total % ranks, 0) ? 1 : 0));
}

/// Picks the first NaN, or else by `key`.
template <typename Key>
auto extreme(bool greatest, Key key) {
  return [=](auto a, auto b) {
    const auto isNan = [](auto x) { return std::isnan(std::real(x)) || std::isnan(std::imag(x)); };
    return isNan(a) || (!isNan(b) && (key(a) > key(b)) == greatest) ? a : b;
  };
}

auto realExtreme(bool greatest) {
  return extreme(greatest, [](auto x) { return std::pair(x, !std::signbit(x)); });
}

template <typename Format>
auto foldReals(const Column& column) {
  using Value = Format::Value;
  using Stored = Format::Stored;
  using Square = std::conditional_t<std::is_same_v<Stored, Value>, double, float>;
  const auto value = [&](size_t rank) { return Format::load(column.at<Stored>(rank)); };
  const auto magnitude = [&](size_t rank) { return std::abs(value(rank)); };
  const auto square = [&](size_t rank) { return Square{value(rank)} * value(rank); };
  const auto scaled = [&](size_t rank) {
    return value(rank) * static_cast<Value>(column.factor(rank));
  };
  const Op op = column.pair.op;
  switch (op) {
    case Op::sum:
      return Format::finish(column.fold(value, std::plus()));
    case Op::product:
      return Format::finish(column.fold(value, std::multiplies()));
    case Op::max:
    case Op::min:
      return Format::finish(column.fold(value, realExtreme(op == Op::max)));
    case Op::avg:
      return Format::finish(column.fold(value, std::plus()) /
                            static_cast<double>(column.sources.size()));
    case Op::scaledSum:
      return Format::finish(column.fold(scaled, std::plus()));
    case Op::maxAbs:
      return Format::finish(column.fold(magnitude, realExtreme(true)));
    case Op::norm1:
      return Format::finish(column.fold(magnitude, std::plus()));
    default:
      return Format::finish(std::sqrt(double{column.fold(square, std::plus())}));
  }
}

template <typename T>
std::complex<T> foldComplex(const Column& column) {
  using Z = std::complex<T>;
  const auto value = [&](size_t rank) { return column.at<Z>(rank); };
  const auto square = [&](size_t rank, double scale = 1) {
    const std::complex<double> z = std::complex<double>(value(rank)) * scale;
    return z.real() * z.real() + z.imag() * z.imag();
  };
  const auto magnitude = [&](size_t rank) {
    const double rough = std::abs(std::complex<double>(value(rank)));
    const double scale = rough > 1e100 ? 0x1p-600 : rough < 1e-100 ? 0x1p600 : 1;
    return std::isinf(value(rank).real()) || std::isinf(value(rank).imag())
               ? HUGE_VAL
               : std::sqrt(square(rank, scale)) / scale;
  };
  const auto times = [](Z a, Z b) {
    return Z(a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real());
  };
  const auto key = [](Z z) {
    return std::tuple(z.real(), z.imag(), !std::signbit(z.real()), !std::signbit(z.imag()));
  };
  switch (column.pair.op) {
    case Op::product:
      return column.fold(value, times);
    case Op::max:
      return column.fold(value, extreme(true, key));
    case Op::min:
      return column.fold(value, extreme(false, key));
    case Op::maxAbs:
      return static_cast<T>(column.fold(magnitude, realExtreme(true)));
    case Op::norm1:
      return static_cast<T>(column.fold(magnitude, std::plus()));
    default:
      return static_cast<T>(std::sqrt(column.fold(square, std::plus())));
  }
}

template <typename Format>
Format::Stored draw(std::mt19937_64& random) {
  using Value = Format::Value;
  using Limits = std::numeric_limits<Value>;
  const uint64_t bits = random();
  const uint64_t choice = random();
  if (choice % (std::integral<Value> ? 2 : 32) == 0) {
    const std::array<Value, 8> edges{0,
                                     static_cast<Value>(-0.0),
                                     1,
                                     Limits::max(),
                                     Limits::lowest(),
                                     Limits::denorm_min(),
                                     Limits::infinity(),
                                     Limits::quiet_NaN()};
    // Mostly, integers must not be edge cases: zeros would wipe out every product.
    if (!std::integral<Value> || choice % 16 == 0) {
      return Format::finish(edges[bits % edges.size()]);
    }
  }
  if (std::integral<Value> || choice % 32 == 1) {
    return read<typename Format::Stored>(&bits, 0);
  }
  const double unit = static_cast<double>(static_cast<int64_t>(bits)) * 0x1p-63;
  return Format::finish(static_cast<Value>(unit * static_cast<double>(1 << (choice >> 61))));
}

}  // namespace

Reduction Pair::on(int rank) const {
  const double factor = type <= DataType::uint64 ? 3 * rank - 2 : 0.3 + rank;
  return {type, op, op == Op::scaledSum ? factor : 1};
}

std::ostream& operator<<(std::ostream& stream, const Pair& pair) {
  return stream << name(pair.type) << ' ' << name(pair.op);
}

std::vector<Pair> allPairs() {
  std::vector<Pair> pairs;
  for (size_t i = 0; i < kDataTypeCount * kOpCount; ++i) {
    const Pair pair{static_cast<DataType>(i / kOpCount), static_cast<Op>(i % kOpCount)};
    const bool onBits = pair.op >= Op::bitAnd && pair.op <= Op::logicalXor;
    if (pair.type == DataType::boolean  ? pair.op <= Op::min || onBits
        : pair.type <= DataType::uint64 ? pair.op != Op::norm2
                                        : !onBits) {
      pairs.push_back(pair);
    }
  }
  return pairs;
}

Bytes randomValues(DataType type, size_t count, uint64_t seed) {
  return withFormat(type, [&]<typename Format>(Format) {
    std::mt19937_64 random(seed);
    const size_t parts = count * (isComplex(type) ? 2 : 1);
    Bytes values(parts * sizeof(typename Format::Stored));
    for (size_t i = 0; i < parts; ++i) {
      // Complex numbers need ties in their parts, and bool needs both values.
      const bool zero = (isComplex(type) || type == DataType::boolean) && random() % 3 == 0;
      write(values, i,
            zero ? Format::finish(i % 3 == seed % 3 ? -0.0 : 0.0) : draw<Format>(random));
    }
    return values;
  });
}

Bytes expectedFold(Pair pair, std::span<const Bytes> sources, bool local) {
  return withFormat(pair.type, [&]<typename Format>(Format) {
    using Value = Format::Value;
    const bool byPart = pair.op == Op::sum || pair.op == Op::avg || pair.op == Op::scaledSum;
    const bool whole = isComplex(pair.type) && !byPart;
    Bytes result(sources[0].size());
    for (size_t i = 0; i < result.size() / sizeof(typename Format::Stored) / (whole ? 2 : 1); ++i) {
      const Column column{pair, sources, local, i};
      if constexpr (std::integral<Value>) {
        write(result, i, foldIntegers<Value>(column));
      } else if (whole) {
        write(result, i, foldComplex<Value>(column));
      } else {
        write(result, i, foldReals<Format>(column));
      }
    }
    return result;
  });
}

testing::AssertionResult sameValues(DataType type, const void* actual, const Bytes& expected) {
  return withFormat(type, [&]<typename Format>(Format) {
    using Stored = Format::Stored;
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
