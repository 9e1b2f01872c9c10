#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "reduce/stream.h"

namespace allfold::detail {
namespace {

// Some distances between the addresses, modulo 4096, have a path of their own.
TEST(Stores, AllKindsCopyExactlyTheirRangeAtAnyDistance) {
  constexpr size_t kHalf = size_t{8} * 4096;
  std::vector<uint8_t> original(2 * kHalf);
  for (size_t i = 0; i < original.size(); ++i) {
    original[i] = static_cast<uint8_t>(i % 251);
  }
  for (const Stores stores : {Stores::ordinary, Stores::string, Stores::streaming}) {
    for (const size_t distance : {0, 1, 16, 63, 64, 2048, 4095}) {
      for (const size_t bytes : {0, 1, 63, 257, 8192, 8193, 20'001}) {
        std::vector<uint8_t> memory = original;
        std::vector<uint8_t> expected = original;
        std::copy_n(&original[3], bytes, &expected[3 + kHalf + distance]);
        copyWith(stores, &memory[3 + kHalf + distance], &memory[3], bytes);
        EXPECT_TRUE(memory == expected)
            << static_cast<int>(stores) << ", " << distance << ", " << bytes;
      }
    }
  }
}

}  // namespace
}  // namespace allfold::detail
