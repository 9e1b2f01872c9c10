#include "workload.h"

#include <allfold/reduce.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <vector>

namespace bench {
namespace {

using allfold::DataType;
using allfold::Op;

// Values repeat after a prime number of elements, so that no block of a power of two can be
// misplaced unnoticed, while filling and checking cost little more than a copy.
constexpr size_t kPeriod = 65521;

template <typename T>
using Wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

/// Of the values of a floating type, but for a product. Normal ones have it as their deviation.
template <typename T>
constexpr double kLeastMagnitude = sizeof(T) == 1 ? 0x1p-5 : 0x1p-12;
constexpr double kMagnitudeRange = 4;

// A sum of nine uniform values is as good as normal, at a tenth of the cost. The last of them fills
// the low bits, which would otherwise be zeros that packing leaves out.
double normalFrom(uint64_t bits) {
  constexpr uint64_t kEvenBytes = 0x00ff00ff00ff00ff;
  const uint64_t sum = ((bits & kEvenBytes) + (bits >> 8 & kEvenBytes)) * 0x0001000100010001 >> 48;
  const double fraction = static_cast<double>(bits * 0xd1342543de82ef95 >> 11) * 0x1p-53;
  return std::clamp((static_cast<double>(sum) + fraction - 1020.5) / 209, -kMagnitudeRange,
                    kMagnitudeRange);
}

template <typename T>
T valueAt(size_t index, int rank, Op op, Data data) {
  constexpr size_t kRow = 256;
  if (data == Data::rows && (index / kRow + 13 * static_cast<size_t>(rank)) % 50 != 0) {
    return T{};
  }
  uint64_t bits = (index + 1 + (static_cast<uint64_t>(rank) << 32)) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 29)) * 0x9e3779b97f4a7c15;
  bits ^= bits >> 32;
  if (data == Data::bits) {
    return std::bit_cast<std::array<T, 8 / sizeof(T)>>(bits).front();
  }
  if constexpr (std::is_integral_v<T>) {
    // Odd, so that products never reach 0. Logical operations need some zeros.
    const bool logical = op >= Op::logicalAnd && op <= Op::logicalXor;
    return static_cast<T>(logical ? (bits >> 32) % 4 : (bits >> 32) % 8 * 2 + 1);
  } else {
    // Sums start small and products near 1, so that a turn of calls in place stays finite.
    if (op != Op::product && sizeof(T) > 1) {
      return static_cast<T>(static_cast<Wide<T>>(normalFrom(bits) * kLeastMagnitude<T>));
    }
    const double unit = static_cast<double>(bits >> 11) * 0x1p-53;
    const double magnitude = op == Op::product
                                 ? 1 + unit * 0x1p-6
                                 : (1 + (kMagnitudeRange - 1) * unit) * kLeastMagnitude<T>;
    return static_cast<T>(static_cast<Wide<T>>((bits & 1024) != 0 ? magnitude : -magnitude));
  }
}

template <typename T>
Wide<T> reference(size_t index, int first, int end, Op op, Data data) {
  if (end - first == 1) {
    return static_cast<Wide<T>>(valueAt<T>(index, first, op, data));
  }
  const int middle =
      first + static_cast<int>(std::bit_floor(static_cast<unsigned>(end - first - 1)));
  const Wide<T> a = reference<T>(index, first, middle, op, data);
  const Wide<T> b = reference<T>(index, middle, end, op, data);
  if (op == Op::max || op == Op::min) {
    return op == Op::max ? std::max(a, b) : std::min(a, b);
  }
  using Arithmetic = std::conditional_t<std::is_integral_v<T>, uint64_t, Wide<T>>;
  const auto x = static_cast<Arithmetic>(+a);
  const auto y = static_cast<Arithmetic>(+b);
  return static_cast<Wide<T>>(op == Op::sum ? x + y : x * y);
}

template <typename T>
bool matches(T actual, T expected, int ranks, Op op, bool exact) {
  if constexpr (std::is_integral_v<T>) {
    return actual == expected;
  } else {
    const double epsilon = std::is_same_v<T, allfold::bfloat16> ? 0x1p-7
                           : sizeof(T) == 2                     ? 0x1p-10
                           : sizeof(T) == 4                     ? 0x1p-23
                                                                : 0x1p-52;
    const auto x = static_cast<double>(static_cast<Wide<T>>(actual));
    const auto y = static_cast<double>(static_cast<Wide<T>>(expected));
    const double scale = std::max(std::abs(y), op == Op::product ? 1 : ranks * 0x1p-10);
    return x == y || (std::isnan(x) && std::isnan(y)) ||
           std::abs(x - y) <= (exact ? 0 : ranks * epsilon * scale);
  }
}

// The bound in docs/compression.md, and a rounding of each of the two values.
template <typename T>
bool matchesCompressed(T actual, T expected, int ranks, Op op) {
  const double epsilon = sizeof(T) == 1 ? 0x1p-2 : sizeof(T) == 2 ? 0x1p-7 : 0x1p-23;
  const auto x = static_cast<double>(static_cast<Wide<T>>(actual));
  const auto y = static_cast<double>(static_cast<Wide<T>>(expected));
  const double greatest = kMagnitudeRange * kLeastMagnitude<T> * (op == Op::sum ? ranks : 1);
  return std::abs(x - y) <= greatest / 120 + epsilon * std::max(std::abs(x), std::abs(y));
}

bool canBeCompressed(const Workload& workload) {
  const allfold::Reduction& reduction = workload.reduction;
  return workload.collective != Collective::reduce && workload.bytes() >= size_t{64} * 1024 &&
         (reduction.op() == Op::sum || reduction.op() == Op::avg) &&
         reduction.type() == workload.partType() && reduction.type() > DataType::uint64;
}

size_t countMiscopied(const Workload& workload, const std::byte* result) {
  const size_t size = workload.reduction.elementSize();
  std::vector<std::byte> given(workload.bytes());
  size_t wrong = 0;
  const auto compare = [&](int giver, size_t from, allfold::Slice to) {
    workload.fill(given.data(), giver);
    for (size_t i = 0; i < to.count; ++i) {
      wrong += std::memcmp(result + (to.offset + i) * size, &given[(from + i) * size], size) == 0
                   ? 0
                   : 1;
    }
  };
  const allfold::Slice own = workload.block(workload.rank);
  if (!workload.hasBlocks()) {
    compare(workload.root, 0, {0, workload.count});
  } else if (workload.collective == Collective::scatter) {
    compare(workload.root, own.offset, own);
  } else if (workload.collective != Collective::gather || workload.rank == workload.root) {
    Workload giver = workload;
    for (giver.rank = 0; giver.rank < workload.ranks; ++giver.rank) {
      const int sent = workload.collective == Collective::alltoall ? workload.rank : giver.rank;
      compare(giver.rank, giver.block(sent).offset, workload.block(giver.rank));
    }
  }
  return wrong;
}

}  // namespace

allfold::Slice Workload::block(int owner) const {
  if (oneLongBlock) {
    const int longOne = collective != Collective::alltoall ? 1 : rank < 2 ? 1 - rank : ranks;
    const size_t rest = count - static_cast<size_t>(ranks);
    return {static_cast<size_t>(owner) + (owner > longOne ? rest : 0),
            1 + (owner == longOne ? rest : 0)};
  }
  // The last of an odd number of ranks keeps its length, so that the total stays the same.
  const int paired = ranks / 2 * 2;
  const bool flips = collective == Collective::alltoall && rank % 2 == 1;
  const bool shifts =
      variable && owner < paired && (collective != Collective::alltoall || rank < paired);
  const size_t shift = shifts ? blockCount() / 2 : 0;
  const size_t first = flips ? blockCount() - shift : blockCount() + shift;
  const size_t start = static_cast<size_t>(owner / 2 * 2) * blockCount();
  return owner % 2 == 0 ? allfold::Slice{start, first}
                        : allfold::Slice{start + first, 2 * blockCount() - first};
}

std::vector<size_t> Workload::counts() const {
  std::vector<size_t> all(static_cast<size_t>(ranks));
  std::ranges::generate(all, [&, owner = 0]() mutable { return block(owner++).count; });
  return all;
}

DataType Workload::partType() const {
  const DataType type = reduction.type().value_or(
      reduction.elementSize() % 4 == 0 ? DataType::float32 : DataType::uint8);
  return type == DataType::complex64    ? DataType::float32
         : type == DataType::complex128 ? DataType::float64
         : type == DataType::boolean    ? DataType::uint8
                                        : type;
}

bool Workload::isClassic() const {
  return reduction.type() == partType() && reduction.op().value_or(Op::avg) <= Op::min;
}

void Workload::fill(void* buffer, int owner) const {
  const bool isBool = reduction.type() == DataType::boolean;
  const Op op = isBool ? Op::logicalAnd : reduction.op().value_or(Op::sum);
  withType(partType(), [&]<typename T>(T /*tag*/) {
    T* values = static_cast<T*>(buffer);
    const size_t period = kPeriod * reduction.elementSize() / sizeof(T);
    for (size_t i = 0, end = bytes() / sizeof(T); i < end; ++i) {
      values[i] = i < period ? valueAt<T>(i, owner, op, data) : values[i - period];
    }
  });
}

size_t Workload::countWrong(const void* result, int sources, Promise promise) const {
  if (!reduces()) {
    return countMiscopied(*this, static_cast<const std::byte*>(result));
  }
  const bool scatters = collective == Collective::reduceScatter;
  const size_t first = scatters ? block(rank).offset : 0;
  const size_t end = scatters                                           ? first + block(rank).count
                     : collective == Collective::reduce && rank != root ? 0
                                                                        : count;
  const Op op = reduction.op().value_or(Op::sum);
  const bool compressed = promise == Promise::compressed && canBeCompressed(*this);
  const Workload period{.reduction = reduction, .count = std::min(count, kPeriod), .data = data};
  return withType(partType(), [&]<typename T>(T /*tag*/) {
    std::vector<T> expected(period.bytes() / sizeof(T));
    if (isClassic()) {
      for (size_t i = 0; i < expected.size(); ++i) {
        expected[i] = static_cast<T>(reference<T>(i, 0, sources, op, data));
      }
    } else {
      std::vector inputs(static_cast<size_t>(sources), expected);
      std::vector<const void*> pointers;
      for (std::vector<T>& input : inputs) {
        period.fill(input.data(), static_cast<int>(pointers.size()));
        pointers.push_back(input.data());
      }
      allfold::fold(static_cast<void*>(expected.data()), pointers, period.count, reduction);
    }
    const size_t parts = reduction.elementSize() / sizeof(T);
    size_t wrong = 0;
    for (size_t i = first; i < end; ++i) {
      const std::span element(static_cast<const T*>(result) + i * parts, parts);
      const auto same = [&](T actual, T wanted) {
        return compressed ? matchesCompressed(actual, wanted, sources, op)
                          : matches(actual, wanted, sources, op, promise == Promise::oneOrder);
      };
      wrong += std::ranges::equal(element, std::span(&expected[i % kPeriod * parts], parts), same)
                   ? 0
                   : 1;
    }
    return wrong;
  });
}

}  // namespace bench
