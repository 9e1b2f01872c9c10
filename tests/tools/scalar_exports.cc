// allfold/scalar.h over arrays, for scalar_test.py to compare with Python and NumPy.
#include <allfold/scalar.h>
#include <allfold/types.h>

#include <algorithm>
#include <span>
#include <string_view>

namespace {

namespace scalar = allfold::scalar;

struct Arrays {
  std::string_view function;
  const void* a;
  const void* b;
  void* out;
  size_t count;

  template <typename T, typename Function>
  bool offer(std::string_view name, Function apply) const {
    if (name == function) {
      const std::span left(static_cast<const T*>(a), count);
      std::transform(left.begin(), left.end(), static_cast<const T*>(b),
                     static_cast<decltype(apply(T(), T()))*>(out), apply);
    }
    return name == function;
  }
};

template <typename T>
bool run(const Arrays& arrays) {
  const bool common =
      arrays.offer<T>("abs", [](T a, T) { return scalar::abs(a); }) ||
      arrays.offer<T>("max", scalar::max<T>) || arrays.offer<T>("min", scalar::min<T>) ||
      arrays.offer<T>("equal", scalar::equalOrBothNan<T>) || arrays.offer<T>("pow", [](T a, T b) {
        if constexpr (scalar::Integer<T>) {
          return scalar::pow(a, static_cast<std::make_unsigned_t<T>>(b));
        } else {
          return scalar::pow(a, b);
        }
      });
  if constexpr (scalar::Complex<T>) {
    return common || arrays.offer<T>("divide", scalar::divide<T>) ||
           arrays.offer<T>("lt", scalar::less<T>) || arrays.offer<T>("le", scalar::lessEqual<T>) ||
           arrays.offer<T>("gt", scalar::greater<T>) ||
           arrays.offer<T>("ge", scalar::greaterEqual<T>);
  } else {
    return common || arrays.offer<T>("floor_divide", scalar::floorDivide<T>) ||
           arrays.offer<T>("remainder", scalar::remainder<T>);
  }
}

template <typename... Types>
bool runAs(allfold::DataType type, const Arrays& arrays) {
  return ((type == allfold::dataTypeOf<Types> && run<Types>(arrays)) || ...);
}

}  // namespace

extern "C" bool apply(const char* function, const char* type, const void* a, const void* b,
                      void* out, size_t count) {
  using namespace allfold;
  return runAs<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t,
               float8_e4m3fn, float8_e5m2, float16, bfloat16, float, double, std::complex<float>,
               std::complex<double>>(parseDataType(type), {function, a, b, out, count});
}
