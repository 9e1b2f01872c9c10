// Each instruction set's codecs, against the formats as docs/compression.md defines them.
#include "reduce/codec.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "support/reducers_fixture.h"
#include "support/reference.h"

namespace allfold::test {
namespace {

using detail::Codec;

/// To `bits` significant bits, but to no finer a step than 2^least.
template <typename Round>
double toBits(double value, int bits, int least, Round round) {
  const int step = std::max(value != 0 ? std::ilogb(value) - bits + 1 : least, least);
  return std::ldexp(round(std::ldexp(value, -step)), step);
}

template <typename T>
T throughBfloat16(T value) {
  const auto narrow = [](double x) {
    return std::abs(x) >= 0x1.ffffffp127 ? std::copysign(INFINITY, x) : static_cast<float>(x);
  };
  const double single = narrow(value);
  return static_cast<T>(std::isfinite(single)
                            ? narrow(toBits(single, 8, -133, [](double x) { return std::rint(x); }))
                            : single);
}

template <typename T>
void throughInt8(std::span<T> block) {
  T greatest = 128 * std::numeric_limits<T>::min();
  T mostCode = 127;
  for (const T value : block) {
    greatest = std::isfinite(value) ? std::max(greatest, std::abs(value)) : greatest;
    mostCode = std::isfinite(value) ? mostCode : 126;
  }
  const auto scale = static_cast<T>(toBits(greatest * (1 / mostCode), sizeof(T) == 4 ? 8 : 21,
                                           -1074, [](double x) { return std::ceil(x); }));
  for (T& value : block) {
    value = std::isfinite(value) ? std::rint(value * (1 / scale)) * scale + 0 : value;
  }
}

template <typename T>
std::vector<T> expectedOf(Compression compression, std::vector<T> values) {
  if (compression == Compression::bfloat16) {
    std::ranges::transform(values, values.begin(), throughBfloat16<T>);
  }
  for (size_t at = 0; compression == Compression::int8 && at < values.size(); at += 32) {
    throughInt8(std::span(values).subspan(at, std::min<size_t>(32, values.size() - at)));
  }
  return values;
}

/// Blocks from all over the type's range, some with edge cases in them.
template <typename T>
std::vector<T> samples(size_t count) {
  using Limits = std::numeric_limits<T>;
  T payload{};
  std::memset(&payload, 0xff, sizeof(payload));
  const std::array edges{
      T{0},          -T{0},         Limits::infinity(),   -Limits::infinity(),
      Limits::max(), Limits::min(), Limits::denorm_min(), Limits::signaling_NaN(),
      payload};
  std::mt19937_64 random(count);
  std::uniform_real_distribution<T> unit(-1, 1);
  std::vector<T> values(count);
  int exponent = 0;
  for (size_t i = 0; i < count; ++i) {
    const int range = i % 64 == 0 ? Limits::max_exponent : 128;
    exponent = i % 32 == 0 ? static_cast<int>(random() % (2 * range + 20)) - range - 20 : exponent;
    values[i] = random() % 100 == 0 ? edges.at(random() % edges.size())
                                    : std::ldexp(unit(random), exponent);
  }
  return values;
}

template <typename T>
testing::AssertionResult same(const std::byte* actual, const std::vector<T>& expected) {
  const auto bytes = std::as_bytes(std::span(expected));
  return sameValues(dataTypeOf<T>, actual, Bytes(bytes.begin(), bytes.end()));
}

// Buffers start at an odd address, and end where the sanitizers can see it.
template <typename T>
void checkCodec(Compression compression, size_t count) {
  SCOPED_TRACE(testing::Message() << name(compression) << ", " << count << " of " << sizeof(T));
  const Codec& codec = detail::codecFor(compression, sizeof(T));
  const std::vector<T> values = samples<T>(count);
  const std::vector<T> decoded = expectedOf(compression, values);
  Bytes place(1 + count * sizeof(T));
  const auto fresh = [&] { return std::memcpy(&place[1], values.data(), count * sizeof(T)); };
  Bytes encoded(1 + codec.bytesOf(count));
  codec.encode(&encoded[1], fresh(), count);

  codec.decode(fresh(), &encoded[1], count);
  EXPECT_TRUE(same(&place[1], decoded));

  std::vector<T> expected(count);
  std::ranges::transform(values, decoded, expected.begin(), std::plus());
  codec.add(fresh(), &encoded[1], count);
  EXPECT_TRUE(same(&place[1], expected));

  std::ranges::transform(values, decoded, expected.begin(),
                         [](T a, T b) { return std::isfinite(a - b) ? a - b : 0; });
  codec.subtract(fresh(), &encoded[1], count);
  EXPECT_TRUE(same(&place[1], expected));
}

TEST_F(Reducers, CodecsHaveTheBitsOfTheirDefinitions) {
  for (const Compression compression : {Compression::bfloat16, Compression::int8}) {
    for (const size_t count : {1, 31, 32, 33, 100'007}) {
      checkCodec<float>(compression, count);
      checkCodec<double>(compression, count);
    }
  }
}

TEST(Codecs, TakeTheBytesThatTheManualSays) {
  EXPECT_EQ(detail::codecFor(Compression::int8, 4).bytesOf(33), 2 * 34U);
  EXPECT_EQ(detail::codecFor(Compression::int8, 8).bytesOf(32), 36U);
  EXPECT_EQ(detail::codecFor(Compression::bfloat16, 8).bytesOf(32), 64U);
}

}  // namespace
}  // namespace allfold::test
