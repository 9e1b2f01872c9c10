// The reducers that have no kernel of their own. Each is a load step, one of the fold kernels, and
// a finish step.
#include <allfold/scalar.h>

#include <bit>

#include "reduce/definitions.h"
#include "reduce/kernels.h"

namespace allfold::detail {
namespace {

using enum Op;

template <typename T, Op kOp>
Steps::Load loadOf() {
  using Steps = Definition<T, kOp>;
  return makeLoad<typename Steps::Accumulator, T>([](T x) { return Steps::load(x); });
}

template <typename T, Op kOp>
Steps::Finish finishOf() {
  using Steps = Definition<T, kOp>;
  using Accumulator = Steps::Accumulator;
  return makeFinish<T, Accumulator>([](Accumulator total) { return Steps::finish(total); });
}

template <typename T, Op kOp>
Steps combineOf() {
  return makeSteps<T>([](T a, T b) { return Definition<T, kOp>::combine(a, b); });
}

template <typename T, size_t kParts = 1>
void scale(void* out, const void* in, size_t count, double factor) {
  using Steps = Definition<T, scaledSum>;
  map<T>([by = Steps::factorOf(factor)](T x) { return Steps::scale(x, by); }, out, count * kParts,
         static_cast<const T*>(in));
}

template <typename T>
void divideIntegers(void* out, const void* in, size_t count, size_t ranks) {
  using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
  const auto with = [&](auto divide) {
    map<T>([divide](Wide total) { return divideDown(total, divide); }, out, count,
           static_cast<const Wide*>(in));
  };
  if (std::has_single_bit(ranks)) {
    with([shift = log2ceil(ranks)](uint64_t x) { return x >> shift; });
  } else {
    with([by = FastDivmod<uint64_t>(ranks)](uint64_t x) { return x / by; });
  }
}

class Composer {
 public:
  explicit Composer(KernelTable& table) : table_(table) {}

  template <scalar::Integer T>
  void addInteger() {
    using Unsigned = std::make_unsigned_t<T>;
    constexpr DataType kType = dataTypeOf<T>;
    for (const auto& [logical, bitwise] :
         {std::pair{logicalAnd, bitAnd}, {logicalOr, bitOr}, {logicalXor, bitXor}}) {
      add(kType, logical, {kType, bitwise}, loadOf<Unsigned, logicalOr>()).refoldable = true;
    }
    add(kType, scaledSum, {kType, sum}, scale<Unsigned>);
    const auto magnitude = loadOf<T, norm1>();
    add(kType, maxAbs, {dataTypeOf<Unsigned>, max}, magnitude).refoldable = true;
    add(kType, norm1, {kType, sum}, magnitude);

    add(kType, avg, {DataType::uint64, sum}, loadOf<T, avg>(), divideIntegers<T>);
    if constexpr (sizeof(T) < 8) {
      table_.steps.back().wholePair =
          makeSteps<T>([](T a, T b) { return (a & b) + ((a ^ b) >> 1); }).combine;
    }
  }

  template <scalar::Float T>
  void addFloat() {
    constexpr DataType kType = dataTypeOf<T>;
    add(kType, scaledSum, {kType, sum}, scale<T>);
    add(kType, maxAbs, {kType, max}, loadOf<T, norm1>()).refoldable = true;
    add(kType, norm1, {kType, sum}, loadOf<T, norm1>());
    add(kType, norm2, {DataType::float64, sum}, loadOf<T, norm2>(), finishOf<T, norm2>());
  }

  void addHalf(DataType type) {
    const Reducer reducer = table_.at(type, sum);
    const auto convert = [&](Form from, Form to) {
      return [reducer, kernel = reducer.kernel(from, to)](void* out, const void* in, size_t count) {
        kernel(reducer, out, &in, 1, count);
      };
    };
    addSmallFloat(type, convert(Form::element, Form::partial),
                  convert(Form::partial, Form::element));
  }

  // Of these reducers only max and min, which are exact, are refoldable: 8 bits are too few for
  // partial results.
  void addFloat8(DataType type, const Float8Kernels& kernels) {
    addSmallFloat(type, kernels.widen, kernels.narrow);
    const auto load = loadThrough(kernels.widen, {});
    for (const Op op : {product, max, min, sum}) {
      add(type, op, {DataType::float32, op}, load, finishThrough({}, kernels.narrow)).refoldable =
          op == max || op == min;
    }
    table_.steps.back().wholePair = throughFloat16(kernels, sum);
    const auto divide = makeFinish<float, float>(
        [](float total, size_t ranks) { return total / static_cast<float>(ranks); });
    add(type, avg, {DataType::float32, sum}, load, finishThrough(divide, kernels.narrow));
    table_.steps.back().wholePair = throughFloat16(kernels, avg);
  }

  // Magnitudes accumulate in float64, and come out as complex numbers with no imaginary part.
  template <scalar::Float T>
  void addComplex() {
    using Z = PlainComplex<T>;
    constexpr DataType kType = dataTypeOf<std::complex<T>>;
    add(kType, product, combineOf<Z, product>());
    add(kType, max, combineOf<Z, max>());
    add(kType, min, combineOf<Z, min>());
    add(kType, scaledSum, {kType, sum}, scale<T, 2>);
    add(kType, maxAbs, {DataType::float64, max}, loadOf<Z, norm1>(), finishOf<Z, norm1>())
        .refoldable = true;
    add(kType, norm1, {DataType::float64, sum}, loadOf<Z, norm1>(), finishOf<Z, norm1>());
    add(kType, norm2, {DataType::float64, sum}, loadOf<Z, norm2>(), finishOf<Z, norm2>());
  }

  void addBool() {
    for (const Op op :
         {sum, product, max, min, bitAnd, bitOr, bitXor, logicalAnd, logicalOr, logicalXor}) {
      table_.at(DataType::boolean, op) = table_.at(DataType::uint8, logicalFormOf(op));
    }
  }

 private:
  using Convert = std::function<void(void* out, const void* in, size_t count)>;

  static Steps::Load loadThrough(const Convert& widen, const Steps::Load& then) {
    return [widen, then](void* out, const void* in, size_t count, double factor) {
      widen(out, in, count);
      if (then) {
        then(out, out, count, factor);
      }
    };
  }

  static Steps::Finish finishThrough(const Steps::Finish& first, const Convert& narrow) {
    return [first, narrow](void* out, const void* in, size_t count, size_t ranks) {
      Block block;
      if (first) {
        first(&block, in, count, ranks);
      }
      narrow(out, first ? &block : in, count);
    };
  }

  // Two float8 operands can be summed in float16. float16 has over twice their precision, so
  // rounding to it before rounding to float8 does not change the result.
  Steps::Combine throughFloat16(const Float8Kernels& kernels, Op op) const {
    if (kernels.pair == nullptr) {
      return {};
    }
    return [pair = kernels.pair, &half = table_.at(DataType::float16, op)](
               void* out, const void* a, const void* b, size_t count) {
      pair(half, out, a, b, count);
    };
  }

  void addSmallFloat(DataType type, const Convert& widen, const Convert& narrow) {
    constexpr DataType kWide = DataType::float32;
    const auto round = finishThrough({}, narrow);
    add(type, scaledSum, {kWide, sum}, loadThrough(widen, scale<float>), round);
    add(type, maxAbs, {kWide, max}, loadThrough(widen, loadOf<float, norm1>()), round).refoldable =
        true;
    add(type, norm1, {kWide, sum}, loadThrough(widen, loadOf<float, norm1>()), round);
    add(type, norm2, {kWide, sum},
        loadThrough(widen, makeLoad<float, float>([](float x) { return x * x; })),
        finishThrough(makeFinish<float, float>([](float total) { return rootForRounding(total); }),
                      narrow));
  }

  Reducer& add(DataType type, Op op, Steps steps) {
    return table_.at(type, op) = Reducer::stepped(table_.steps.emplace_back(std::move(steps)));
  }

  Reducer& add(DataType type, Op op, std::pair<DataType, Op> accumulator, Steps::Load load,
               Steps::Finish finish = {}) {
    const Reducer& inner = table_.at(accumulator.first, accumulator.second);
    const auto combine = [&inner](void* out, const void* a, const void* b, size_t count) {
      inner.kernel(Form::element, Form::element)(inner, out, std::array{a, b}.data(), 2, count);
    };
    return add(
        type, op,
        {sizeOf(type), inner.elementSize, combine, true, std::move(load), std::move(finish)});
  }

  KernelTable& table_;
};

template <typename... Types>
void addIntegers(Composer& composer) {
  (composer.addInteger<Types>(), ...);
}

}  // namespace

void addComposedReducers(KernelTable& table) {
  Composer composer(table);
  addIntegers<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>(composer);
  composer.addFloat<float>();
  composer.addFloat<double>();
  composer.addHalf(DataType::float16);
  composer.addHalf(DataType::bfloat16);
  composer.addFloat8(DataType::float8_e4m3fn, table.e4m3fn);
  composer.addFloat8(DataType::float8_e5m2, table.e5m2);
  composer.addComplex<float>();
  composer.addComplex<double>();
  composer.addBool();
}

}  // namespace allfold::detail
