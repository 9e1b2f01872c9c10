// The reducers that have no kernel of their own. Each is a load step, one of the fold kernels, and
// a finish step.
#include <allfold/scalar.h>

#include <bit>

#include "reduce/kernels.h"

namespace allfold::detail {
namespace {

using enum Op;

/// GCC does not vectorise loops over std::complex.
template <typename T>
struct PlainComplex {
  using value_type = T;
  T re;
  T im;

  T real() const { return re; }
  T imag() const { return im; }
};

class Composer {
 public:
  explicit Composer(KernelTable& table) : table_(table) {}

  template <scalar::Integer T>
  void addInteger() {
    using Unsigned = std::make_unsigned_t<T>;
    constexpr DataType kType = dataTypeOf<T>;
    for (const auto& [logical, bitwise] :
         {std::pair{logicalAnd, bitAnd}, {logicalOr, bitOr}, {logicalXor, bitXor}}) {
      add(kType, logical, {kType, bitwise}, makeLoad<Unsigned, Unsigned>(IsTrue())).refoldable =
          true;
    }
    add(kType, scaledSum, {kType, sum}, scaleInteger<Unsigned>);
    // Unsigned, so that the least value has the greatest magnitude.
    const auto magnitude = makeLoad<T, T>([](T x) { return scalar::abs(x); });
    add(kType, maxAbs, {dataTypeOf<Unsigned>, max}, magnitude).refoldable = true;
    add(kType, norm1, {kType, sum}, magnitude);

    using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
    add(kType, avg, {DataType::uint64, sum}, makeLoad<Wide, T>([](T x) { return +x; }),
        divideDown<T, Wide>);
    if constexpr (sizeof(T) < 8) {
      table_.steps.back().wholePair =
          makeSteps<T>([](T a, T b) { return (a & b) + ((a ^ b) >> 1); }).combine;
    }
  }

  // float32 is squared in float64, which it cannot overflow.
  template <scalar::Float T>
  void addFloat() {
    constexpr DataType kType = dataTypeOf<T>;
    add(kType, scaledSum, {kType, sum}, scale<T, 1>);
    add(kType, maxAbs, {kType, max}, absolute<T>).refoldable = true;
    add(kType, norm1, {kType, sum}, absolute<T>);
    add(kType, norm2, {DataType::float64, sum}, makeLoad<double, T>([](double x) { return x * x; }),
        makeFinish<T, double>([](double total) { return std::sqrt(total); }));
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

  // Never refoldable but for max and min, which are exact: 8 bits are too few for partial results.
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
    add(kType, product, makeSteps<Z>([](Z a, Z b) { return scalar::multiply(a, b); }));
    add(kType, max, makeSteps<Z>([](Z a, Z b) { return scalar::max(a, b); }));
    add(kType, min, makeSteps<Z>([](Z a, Z b) { return scalar::min(a, b); }));
    add(kType, scaledSum, {kType, sum}, scale<T, 2>);
    const auto magnitude =
        makeLoad<double, Z>([](Z z) { return scalar::abs(PlainComplex<double>{z.re, z.im}); });
    const auto plain =
        makeFinish<Z, double>([](double total) { return Z{static_cast<T>(total), 0}; });
    add(kType, maxAbs, {DataType::float64, max}, magnitude, plain).refoldable = true;
    add(kType, norm1, {DataType::float64, sum}, magnitude, plain);
    add(kType, norm2, {DataType::float64, sum},
        makeLoad<double, Z>([](Z z) { return double{z.re} * z.re + double{z.im} * z.im; }),
        makeFinish<Z, double>([](double total) { return Z{static_cast<T>(std::sqrt(total)), 0}; }));
  }

  void addBool() {
    for (const auto& [op, bitwise] : {std::pair{sum, bitOr},
                                      {max, bitOr},
                                      {bitOr, bitOr},
                                      {logicalOr, bitOr},
                                      {product, bitAnd},
                                      {min, bitAnd},
                                      {bitAnd, bitAnd},
                                      {logicalAnd, bitAnd},
                                      {bitXor, bitXor},
                                      {logicalXor, bitXor}}) {
      add(DataType::boolean, op, {DataType::uint8, bitwise}, makeLoad<uint8_t, uint8_t>(IsTrue()))
          .refoldable = true;
    }
  }

 private:
  using Convert = std::function<void(void* out, const void* in, size_t count)>;

  struct IsTrue {
    template <typename T>
    T operator()(T x) const {
      return x != 0 ? 1 : 0;
    }
  };

  template <typename T>
  static void absolute(void* out, const void* in, size_t count, double /*factor*/) {
    map<T>([](T x) { return scalar::abs(x); }, out, count, static_cast<const T*>(in));
  }

  template <typename T, size_t kParts>
  static void scale(void* out, const void* in, size_t count, double factor) {
    map<T>([by = static_cast<T>(factor)](T x) { return x * by; }, out, count * kParts,
           static_cast<const T*>(in));
  }

  template <typename T>
  static void scaleInteger(void* out, const void* in, size_t count, double factor) {
    const auto by = static_cast<T>(static_cast<int64_t>(factor));
    map<T>([by](T x) { return scalar::multiply(x, by); }, out, count, static_cast<const T*>(in));
  }

  // A negative x rounds down as ~(~x / n) does.
  template <typename T, typename Wide>
  static void divideDown(void* out, const void* in, size_t count, size_t ranks) {
    const auto with = [&](auto divide) {
      const auto floor = [divide](Wide total) {
        const uint64_t sign = isNegative(total) ? ~uint64_t{0} : 0;
        return divide(static_cast<uint64_t>(total) ^ sign) ^ sign;
      };
      map<T>(floor, out, count, static_cast<const Wide*>(in));
    };
    if (std::has_single_bit(ranks)) {
      with([shift = log2ceil(ranks)](uint64_t x) { return x >> shift; });
    } else {
      with([by = FastDivmod<uint64_t>(ranks)](uint64_t x) { return x / by; });
    }
  }

  // Rounded to odd, so that rounding on to a small float gives what rounding the root itself would.
  static float rootForRounding(float total) {
    constexpr uint64_t kLost = (uint64_t{1} << 29) - 1;
    const auto bits = std::bit_cast<uint64_t>(std::sqrt(double{total}));
    return static_cast<float>(std::bit_cast<double>((bits | ((bits & kLost) + kLost)) & ~kLost));
  }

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

  // Two float8 operands can be summed in float16. It has over twice their precision, so rounding to
  // it first changes nothing.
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
    add(type, scaledSum, {kWide, sum}, loadThrough(widen, scale<float, 1>), round);
    add(type, maxAbs, {kWide, max}, loadThrough(widen, absolute<float>), round).refoldable = true;
    add(type, norm1, {kWide, sum}, loadThrough(widen, absolute<float>), round);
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
