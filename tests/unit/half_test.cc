#include <allfold/float8.h>
#include <allfold/half.h>

#include <gtest/gtest.h>

#include "support/minifloat.h"

namespace allfold::test {
namespace {

static_assert(sizeof(float16) == 2 && std::is_trivially_copyable_v<float16>);
static_assert(sizeof(bfloat16) == 2 && std::is_trivially_copyable_v<bfloat16>);
static_assert(float16(1.5F).bits == 0x3e00 && static_cast<float>(bfloat16(-2.0F)) == -2.0F);

template <typename T>
void checkConversions(const Minifloat& format) {
  const auto checkRounding = [&](float value) {
    const double narrow = format.decode(T(value).bits);
    ASSERT_TRUE(std::isnan(value) ? std::isnan(narrow) : T(value).bits == format.encode(value))
        << value;
  };
  for (uint32_t bits = 0; bits < 2 * format.signBit(); ++bits) {
    const auto value = static_cast<float>(format.decode(bits));
    const auto widened = static_cast<float>(std::bit_cast<T>(static_cast<decltype(T::bits)>(bits)));
    ASSERT_TRUE(std::isnan(value)
                    ? std::isnan(widened)
                    : std::bit_cast<uint32_t>(widened) == std::bit_cast<uint32_t>(value))
        << bits;
    const auto tie = static_cast<float>((format.decode(bits) + format.decode(bits + 1)) / 2);
    for (const float near : {value, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)}) {
      checkRounding(near);
    }
  }
  for (uint64_t bits = 1; bits < uint64_t{1} << 32; bits += 4093) {
    checkRounding(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  checkRounding(std::bit_cast<float>(0x7f800001));
  checkRounding(std::bit_cast<float>(0xffffffff));
}

TEST(Half, TheReferenceHasTheKnownValues) {
  EXPECT_EQ(kFloat16.decode(0x7bff), 65504);
  EXPECT_EQ(kFloat16.decode(0x8001), -0x1p-24);
  EXPECT_EQ(kFloat16.encode(65519.9), 0x7bff);
  EXPECT_EQ(kFloat16.encode(65520), 0x7c00);
  EXPECT_EQ(kE4m3fn.decode(0x7e), 448);
  EXPECT_EQ(kE4m3fn.decode(0x01), 0x1p-9);
  EXPECT_TRUE(std::isnan(kE4m3fn.decode(0xff)));
  EXPECT_EQ(kE4m3fn.encode(-HUGE_VAL), 0xfe);
  EXPECT_EQ(kE5m2.decode(0x7b), 57344);
  EXPECT_EQ(kE5m2.encode(61440), 0x7c);
  EXPECT_EQ(kBfloat16.encode(257), 0x4380);
  EXPECT_EQ(kBfloat16.encode(259), 0x4382);
}

TEST(Half, Float16ConvertsEveryValueAndTie) {
  checkConversions<float16>(kFloat16);
}
TEST(Half, Bfloat16ConvertsEveryValueAndTie) {
  checkConversions<bfloat16>(kBfloat16);
}

TEST(Half, Float8ConvertsEveryValueAndTie) {
  checkConversions<float8_e4m3fn>(kE4m3fn);
  checkConversions<float8_e5m2>(kE5m2);
}

}  // namespace
}  // namespace allfold::test
