// Each instruction set's lossless codec, against the layout as docs/compression.md defines it.
#include "reduce/lossless.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>

#include "support/errors.h"
#include "support/reducers_fixture.h"
#include "support/reference.h"

namespace allfold::test {
namespace {

using detail::PackedReader;
using detail::PackedWriter;
using Octets = std::vector<uint8_t>;

/// Returns the masks, and appends the transposed bytes that are not zero to `kept`.
Octets masksOf(const Octets& bytes, Octets& kept) {
  Octets masks(bytes.size() / 8);
  for (size_t at = 0; at < bytes.size(); ++at) {
    unsigned row = 0;
    for (size_t value = 0; value < 8; ++value) {
      row |= (bytes[at / 8 * 8 + value] >> at % 8 & 1U) << value;
    }
    if (row != 0) {
      masks[at / 8] |= static_cast<uint8_t>(1U << at % 8);
      kept.push_back(static_cast<uint8_t>(row));
    }
  }
  return masks;
}

/// Appends the plane, and returns its two bits of the header.
unsigned appendPlane(Octets& out, const Octets& plane, bool isTop) {
  const auto zeros = std::ranges::count(plane, 0);
  if (!isTop && zeros == 512) {
    return 0;
  }
  Octets rows;
  Octets maskRows;
  Octets sparse = masksOf(masksOf(plane, rows), maskRows);
  sparse.insert(sparse.end(), maskRows.begin(), maskRows.end());
  sparse.insert(sparse.end(), rows.begin(), rows.end());
  const bool isSparse = (isTop || zeros >= 32) && sparse.size() < 512;
  out.insert(out.end(), (isSparse ? sparse : plane).begin(), (isSparse ? sparse : plane).end());
  return isSparse ? 2 : 1;
}

Octets codeOfBlock(const Octets& block, size_t width) {
  Octets out((width + 3) / 4);
  if (std::ranges::count(block, 0) == std::ssize(block)) {
    return out;
  }
  std::vector planes(width, Octets(512));
  for (size_t at = 0; at < block.size(); ++at) {
    planes[at % width][at / width] = block[at];
  }
  Octets& top = planes[width - 1];
  Octets& next = planes[width - 2];
  for (size_t at = 0; at < 512; ++at) {
    const uint16_t rotated = std::rotl(static_cast<uint16_t>(top[at] << 8 | next[at]), 1);
    top[at] = static_cast<uint8_t>(rotated >> 8);
    next[at] = static_cast<uint8_t>(rotated);
  }
  for (auto run = top.begin(); run != top.end(); run += 64) {
    out.push_back(*std::max_element(run, run + 64));
    std::for_each(run, run + 64, [&](uint8_t& each) { each = out.back() - each; });
  }
  for (size_t index = 0; index < width; ++index) {
    const unsigned form = appendPlane(out, planes[index], index + 1 == width);
    out[index / 4] |= static_cast<uint8_t>(form << 2 * (index % 4));
  }
  return out;
}

Bytes codeOf(const Bytes& values, size_t width) {
  Bytes code;
  for (size_t at = 0; at < values.size(); at += 512 * width) {
    Octets block(512 * width);
    std::memcpy(block.data(), &values[at], std::min(block.size(), values.size() - at));
    std::ranges::transform(codeOfBlock(block, width), std::back_inserter(code),
                           [](uint8_t each) { return std::byte{each}; });
  }
  return code;
}

/// Runs of zeros, of any bits, and of floats with few exponents and with trailing zeros.
Bytes mixedValues(std::mt19937_64& random, size_t width) {
  Bytes values;
  for (const size_t bytes = random() % (size_t{1} << random() % 16); values.size() < bytes;) {
    const uint64_t kind = random() % 4;
    const uint64_t exponent = random() << (8 * width - 9);
    const uint64_t kept = kind == 3 ? ~uint64_t{0} << random() % (8 * width) : ~uint64_t{0};
    const uint64_t free = ((uint64_t{1} << (8 * width - 7)) - 1) | uint64_t{1} << (8 * width - 1);
    for (size_t left = random() % 1500; left > 0; --left) {
      const uint64_t bits = kind == 0   ? 0
                            : kind == 1 ? random()
                                        : (exponent ^ (random() & free)) & kept;
      values.resize(values.size() + width);
      std::memcpy(&*(values.end() - static_cast<long>(width)), &bits, width);
    }
  }
  return values;
}

/// Its memory is no longer than it, so that AddressSanitizer sees any access beyond.
Bytes messageOf(const Bytes& values, size_t width, PackedWriter& writer) {
  Bytes room(PackedWriter::capacityFor(values.size(), 1));
  writer.open(room.data(), false);
  writer.add(values, width);
  return {room.data(), room.data() + PackedWriter::lengthOf(room.data())};
}

Bytes messageOf(const Bytes& values, size_t width) {
  PackedWriter writer;
  return messageOf(values, width, writer);
}

Bytes valuesIn(const Bytes& message, size_t bytes) {
  Bytes values(bytes);
  PackedReader reader(message, 7);
  reader.read(values);
  reader.finish();
  return values;
}

constexpr size_t kHeaders = PackedWriter::capacityFor(0, 1);

TEST_F(Reducers, PackingHasTheDocumentedBytesAndGivesBackEveryBit) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  int packed = 0;
  for (size_t turn = 0; turn < 600; ++turn) {
    const size_t width = size_t{2} << turn % 3;
    const Bytes values = mixedValues(random, width);
    const Bytes message = messageOf(values, width);
    const Bytes code = codeOf(values, width);
    const bool shrinks = values.size() >= 256 && code.size() <= values.size() - values.size() / 64;
    packed += shrinks ? 1 : 0;
    ASSERT_TRUE(Bytes(message.begin() + kHeaders, message.end()) == (shrinks ? code : values))
        << turn;
    ASSERT_TRUE(valuesIn(message, values.size()) == values) << turn;
  }
  EXPECT_GT(packed, 300);
}

TEST_F(Reducers, PackingGivesBackEveryUpperHalfAndEveryEdgeCase) {
  for (const DataType type :
       {DataType::float16, DataType::bfloat16, DataType::float32, DataType::float64}) {
    const size_t width = sizeOf(type);
    Bytes values = randomValues(type, 20'001, 3);
    for (uint32_t upper = 0; upper <= 0xffff; ++upper) {
      values.resize(values.size() + width);
      std::memcpy(&*(values.end() - 2), &upper, 2);
    }
    const Bytes message = messageOf(values, width);
    EXPECT_LT(message.size(), values.size());
    EXPECT_TRUE(valuesIn(message, values.size()) == values) << name(type);
  }
}

TEST_F(Reducers, OnlyValuesOfAnEvenSizeArePacked) {
  EXPECT_EQ(detail::floatWidthOf(DataType::bfloat16, 4), 4U);
  EXPECT_EQ(detail::floatWidthOf(DataType::float32, 12), 4U);
  EXPECT_EQ(detail::floatWidthOf(DataType::float32, 3), 0U);
  EXPECT_EQ(detail::floatWidthOf(DataType::int32, 4), 0U);
}

TEST_F(Reducers, ZerosCostAlmostNothing) {
  EXPECT_EQ(messageOf(Bytes(size_t{1} << 20), 4).size(), kHeaders + 512);
}

TEST_F(Reducers, WhatDoesNotShrinkIsSoonNoLongerTriedAndLaterTriedAgain) {
  std::mt19937_64 random(2);  // NOLINT(bugprone-random-generator-seed)
  Bytes noise(4096);
  std::ranges::generate(noise, [&] { return static_cast<std::byte>(random()); });
  PackedWriter writer;
  for (int part = 0; part < 40; ++part) {
    EXPECT_EQ(messageOf(noise, 4, writer).size(), kHeaders + noise.size());
  }
  const Bytes zeros(4096);
  int untried = 0;
  for (; untried < 100 && messageOf(zeros, 4, writer).size() > zeros.size(); ++untried) {
  }
  EXPECT_TRUE(untried > 10 && untried <= 32) << untried;
  EXPECT_LT(messageOf(zeros, 4, writer).size(), zeros.size());
}

Bytes cutShort(const Bytes& good, std::mt19937_64& random) {
  Bytes bad(good.data(), good.data() + random() % good.size());
  // Headers that fit the cut get it past the first checks.
  if (const uint64_t length = bad.size(); length >= kHeaders && random() % 2 == 0) {
    const auto part =
        static_cast<uint32_t>((length - kHeaders) << 2 | (std::to_integer<uint32_t>(bad[8]) & 3));
    std::memcpy(bad.data(), &length, sizeof(length));
    std::memcpy(&bad[8], &part, sizeof(part));
  }
  return bad;
}

/// Mostly near its start, where the headers and masks are.
Bytes scrambled(Bytes message, std::mt19937_64& random) {
  for (uint64_t left = 1 << random() % 8; left > 0; --left) {
    const uint64_t reach = std::min(message.size(), size_t{32} << random() % 12);
    message[random() % reach] = random() % 2 == 0 ? std::byte{0xff} : std::byte(random());
  }
  return message;
}

/// A change within the values cannot be noticed. All that counts is that nothing else is touched.
void readDamagedMessages(uint64_t seed, int messages) {
  std::mt19937_64 random(seed);
  int refused = 0;
  for (int turn = 0; turn < messages; ++turn) {
    const size_t width = size_t{2} << turn % 3;
    const Bytes values = mixedValues(random, width);
    const Bytes good = messageOf(values, width);
    for (int damage = 0; damage < 30; ++damage) {
      const bool isCut = damage % 2 == 0;
      const Bytes bad = isCut ? cutShort(good, random) : scrambled(good, random);
      try {
        valuesIn(bad, values.size());
        ASSERT_FALSE(isCut) << "a message that was cut short was read, in turn " << turn;
      } catch (const Error& error) {
        ASSERT_TRUE(error.code() == ErrorCode::remote && error.rank() == 7) << error.what();
        refused += isCut ? 0 : 1;
      }
    }
  }
  EXPECT_GT(refused, 5 * messages);
}

TEST_F(Reducers, ADamagedPackedMessageIsAnErrorOrStaysInBounds) {
  readDamagedMessages(3, 200);
}

using FullFuzz = Reducers;

TEST_F(FullFuzz, DamagedPackedMessages) {
  readDamagedMessages(4, 30'000);
}

}  // namespace
}  // namespace allfold::test
