#include <allfold/reduce.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#include "support/errors.h"
#include "support/reducers.h"
#include "support/reference.h"

namespace allfold::test {
namespace {

TEST(Custom, FoldsInTheOneOrderOverAnySource) {
  const Reduction scalar = registerReducer<float>("scalar sum", Commutes::yes, std::plus<>());
  for (const auto& [reduction, pair] : {std::pair{scalar, Pair{DataType::float32, Op::sum}},
                                        {wideMean(), {DataType::bfloat16, Op::avg}}}) {
    for (size_t width = 1; width < 70; width += width < 18 ? 1 : 17) {
      std::vector<Bytes> sources(width);
      std::vector<const void*> pointers(width);
      for (size_t i = 0; i < width; ++i) {
        sources[i] = randomValues(pair.type, 2501, i);
        pointers[i] = sources[i].data();
      }
      const Bytes expected = expectedFold(pair, sources);
      fold(sources[width / 2].data(), pointers, 2501, reduction);
      ASSERT_TRUE(sameValues(pair.type, sources[width / 2].data(), expected)) << pair << width;
    }
  }
}

TEST(Custom, ABlockFunctionNeverGetsItsRightOperandAsTheOutput) {
  const Reduction subtract = registerReducer<int>(
      "buffer difference", Commutes::no, [](int* out, const int* a, const int* b, size_t count) {
        for (size_t i = 0; i < count; ++i) {
          out[i] = a[i];
          out[i] -= b[i];
        }
      });
  const std::vector<int> a(3000, 5);
  std::vector<int> b(3000, 2);
  fold(b.data(), std::array<const void*, 2>{a.data(), b.data()}, b.size(), subtract);
  EXPECT_EQ(b, std::vector<int>(3000, 3));
}

TEST(Custom, TakesTheLargestElementWithoutADefaultConstructor) {
  struct alignas(Reduction::kMaxAlignment) Large {
    explicit Large(int value) { values.fill(value); }
    std::array<int, Reduction::kMaxElementSize / sizeof(int)> values{};
  };
  const Reduction add = registerReducer<Large>(
      "large", Commutes::yes,
      [](const Large& a, const Large& b) { return Large(a.values.front() + b.values.back()); });
  const std::vector<Large> in(3, Large(2));
  std::vector<Large> out(3, Large(0));
  fold(out.data(), std::vector<const void*>(11, in.data()), 3, add);
  EXPECT_EQ(out.back().values.back(), 22);
  EXPECT_EQ(add.elementSize(), sizeof(Large));
  EXPECT_FALSE(add.type() || add.op());
}

TEST(Custom, AnAlignedStructMayLieAtAnyAddress) {
  struct alignas(16) Mixed {
    int whole = 1;
    float x = 2;
    float y = 3;
    float z = 4;
  };
  const Reduction add = registerReducer<Mixed>("mixed", Commutes::yes, [](Mixed a, Mixed b) {
    return Mixed{a.whole + b.whole, a.x + b.x, a.y + b.y, a.z + b.z};
  });
  const std::vector<Mixed> values(100);
  const size_t bytes = values.size() * sizeof(Mixed);
  for (size_t offset = 0; offset < alignof(Mixed); ++offset) {
    Bytes in(offset + bytes);
    Bytes out(offset + bytes);
    std::memcpy(&in[offset], values.data(), bytes);
    fold(&out[offset], std::array<const void*, 2>{&in[offset], &in[offset]}, values.size(), add);
    std::vector<Mixed> sums(values.size());
    std::memcpy(sums.data(), &out[offset], bytes);
    EXPECT_TRUE(std::ranges::all_of(sums, [](Mixed sum) { return sum.whole == 2 && sum.z == 8; }));
  }
}

TEST(Custom, ALocalFoldPassesTheExceptionOn) {
  int value = kPoison;
  EXPECT_THROW(fold(&value, std::array<const void*, 2>{&value, &value}, 1, throwsOnPoison()),
               std::domain_error);
}

TEST(Custom, ALibraryOfAnotherLayoutIsRefused) {
  EXPECT_TRUE(refuses({"another layout", "build it again"}, [] { loadReducers(OTHER_LAYOUT); }));
}

TEST(Custom, ALocalFoldRefusesAPointerOfAnotherType) {
  const Reduction add = registerReducer<float>("add floats", Commutes::yes, std::plus<>());
  std::array<double, 4> values{1, 2, 3, 4};
  const std::array<const void*, 2> sources{values.data(), values.data()};
  EXPECT_TRUE(refuses({"float64", "float32"}, [&] { fold(values.data(), sources, 4, add); }));
  EXPECT_EQ(values[0], 1);
}

TEST(Custom, NamesAreUniqueHoweverTheyAreTyped) {
  const auto add = [](const char* name) {
    return registerReducer<int>(name, Commutes::yes, std::plus<>());
  };
  add("My_Sum");
  EXPECT_EQ(findReducer(" my-sum").name(), "My_Sum");
  EXPECT_EQ(findReducer("MYSUM").type(), DataType::int32);
  EXPECT_TRUE(refuses({"My_Sum", "already"}, [&] { add("my sum"); }));
  EXPECT_TRUE(refuses({"built-in"}, [&] { add("Prod"); }));
  EXPECT_TRUE(refuses({"needs a name"}, [&] { add(" "); }));
  EXPECT_TRUE(refuses({"'other'", "My_Sum"}, [] { findReducer("other"); }));
  EXPECT_TRUE(refuses({"absent.so"}, [] { loadReducers("absent.so"); }));
}

TEST(Custom, ThreadsThatRaceForNamesEachWinOrFindTheWinner) {
  std::atomic<int> wins{0};
  const auto race = [&] {
    for (int i = 0; i < 100; ++i) {
      const std::string name = "raced " + std::to_string(i);
      const auto add = [&] { registerReducer<int>(name, Commutes::yes, std::plus<>()); };
      wins += refuses({"already"}, add) ? 0 : 1;
      EXPECT_EQ(findReducer(name).name(), name);
    }
  };
  {
    const std::array threads{std::jthread(race), std::jthread(race), std::jthread(race)};
  }
  EXPECT_EQ(wins, 100);
}

}  // namespace
}  // namespace allfold::test
