#include <allfold/reduce.h>

#include <sys/mman.h>

#include <numeric>
#include <random>
#include <set>

#include "support/errors.h"
#include "support/views.h"
#include "view/layout.h"

namespace allfold::test {
namespace {

constexpr Reduction kSum(DataType::int32, Op::sum);

View<int> randomView(int* first, std::mt19937& random, size_t dimensions, unsigned longestStride) {
  std::vector<size_t> sizes(dimensions);
  std::vector<ptrdiff_t> strides(dimensions);
  for (size_t i = 0; i < dimensions; ++i) {
    sizes[i] = 1 + random() % 3;
    // Often such that dimensions merge.
    strides[i] = random() % 2 == 0
                     ? static_cast<ptrdiff_t>(1 + random() % 3)
                     : static_cast<ptrdiff_t>(random() % (2UL * longestStride)) - longestStride;
  }
  return {first, sizes, strides};
}

TEST(Views, AnyRangeOfAnyShapeIsGatheredAndScattered) {
  std::mt19937 random(1);
  std::vector<int> memory(2000);
  std::iota(memory.begin(), memory.end(), -1000);
  for (size_t trial = 0; trial < 20'000; ++trial) {
    const View<int> view = randomView(&memory[1000], random, trial % 9, 50);
    const std::vector<ptrdiff_t> offsets = offsetsOf(view.shape);
    const detail::Layout layout(view.data, view.shape, sizeof(int), "test");
    ASSERT_EQ(layout.count(), offsets.size());
    const size_t first = random() % offsets.size();
    std::vector<int> packed(random() % (offsets.size() - first + 1));
    layout.gather(packed.data(), first, packed.size());
    ASSERT_TRUE(std::ranges::equal(packed, std::span(offsets).subspan(first, packed.size())));

    std::vector<int> written(memory.size());
    std::vector<int> expected = written;
    detail::Layout(&written[1000], view.shape, sizeof(int), "test")
        .scatter(first, packed.data(), packed.size());
    for (const int offset : packed) {
      *(expected.begin() + 1000 + offset) = offset;
    }
    ASSERT_EQ(written, expected);
  }
}

TEST(Views, OverlapsAreFoundExactly) {
  std::mt19937 random(2);
  std::array<int, 500> memory{};
  for (size_t trial = 0; trial < 30'000; ++trial) {
    const auto shift = static_cast<ptrdiff_t>(1 + random() % 20);
    const View<int> a = randomView(&memory[200], random, trial % 5, 20);
    const View<int> b = randomView(a.data + shift, random, trial / 5 % 4, 20);
    const std::vector<ptrdiff_t> offsets = offsetsOf(a.shape);
    const std::set used(offsets.begin(), offsets.end());
    const bool meet = std::ranges::any_of(offsetsOf(b.shape),
                                          [&](ptrdiff_t at) { return used.contains(at + shift); });
    const detail::Layout output(a.data, a.shape, sizeof(int), "output");
    const detail::Layout input(b.data, b.shape, sizeof(int), "input");
    ASSERT_EQ(bool(refuses({"itself"}, [&] { output.checkWritable(); })),
              used.size() < offsets.size());
    ASSERT_EQ(bool(refuses({"overlaps"}, [&] { input.checkApartFrom(output); })), meet);
  }
}

TEST(Views, LargeInterleavedViewsAreApart) {
  constexpr size_t kSpan = size_t{1} << 36;  // QEMU takes memory for each page of it.
  void* somewhere = mmap(nullptr, kSpan, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (somewhere == MAP_FAILED) {
    GTEST_SKIP() << "there is not that much address space";
  }
  const auto layout = [&](size_t skip, ptrdiff_t pitch) {
    const View<const char> view(static_cast<const char*>(somewhere), {100'000, 100'000},
                                {pitch, 2});
    return detail::Layout(view.data + skip, view.shape, 1, "test");
  };
  EXPECT_NO_THROW(layout(0, 200'002).checkWritable());
  EXPECT_NO_THROW(layout(1, 400'000).checkApartFrom(layout(0, 200'002)));
  munmap(somewhere, kSpan);
}

TEST(Views, FoldTakesDifferentShapesAndBroadcastInputs) {
  std::vector<int> matrix(6000);
  std::iota(matrix.begin(), matrix.end(), 0);
  const int ten = 10;
  std::vector<int> out(6000, -1);
  const std::array<View<const void>, 2> sources{View(matrix.data(), {3, 1000}, {1, 6}),
                                                View(&ten, {3000}, {0})};
  fold(View(&out.back(), {3000}, {-2}), sources, kSum);
  for (size_t i = 0; i < 3000; ++i) {
    ASSERT_EQ(out[5999 - 2 * i], static_cast<int>(i / 1000 + i % 1000 * 6 + 10));
    ASSERT_EQ(out[2 * i], -1);
  }
}

TEST(Views, BadShapesAreRefused) {
  std::array<int, 8> data{};
  const auto into = [&](const View<int>& out) {
    fold(out, std::array<View<const void>, 1>{View(data.data(), {2}, {2})}, kSum);
  };
  int* p = data.data();
  EXPECT_NO_THROW(into({p + 1, {2}, {2}}));
  EXPECT_TRUE(refuses({"2 elements", "3"}, [&] { into({p + 5, {3}, {1}}); }));
  EXPECT_TRUE(refuses({"2 sizes and 1 strides"}, [&] { into({p, {1, 2}, {1}}); }));
  EXPECT_TRUE(refuses({"at most 8"},
                      [&] { into({p, std::vector<size_t>(9, 1), std::vector<ptrdiff_t>(9)}); }));
  EXPECT_TRUE(refuses({"overflow"}, [&] { into({p, {2}, {PTRDIFF_MIN}}); }));
  EXPECT_TRUE(refuses({"overflow"}, [&] { into({p, {SIZE_MAX / 2, 4}, {0, 0}}); }));
  EXPECT_TRUE(refuses({"null"}, [&] { into({nullptr, {2}, {2}}); }));
}

}  // namespace
}  // namespace allfold::test
