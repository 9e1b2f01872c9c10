#include "support/views.h"

#include <cstring>
#include <numeric>

#include "ranks/world.h"

namespace allfold::test {
namespace {

constexpr DataType kType = DataType::float16;
constexpr size_t kColumns = 10;

/// Values in a view with gaps, in one of four layouts.
class Strided {
 public:
  Strided(const Bytes& values, int layout)
      : memory_(2 * values.size() + 2, kGap), view_(viewOf(values.size() / 2, layout)) {
    const auto offsets = offsetsOf(view_.shape);
    for (size_t i = 0; i < offsets.size(); ++i) {
      std::memcpy(view_.data + offsets[i], &values[2 * i], 2);
    }
  }

  const View<uint16_t>& view() const { return view_; }

  /// Also checks that the gaps are as they were.
  testing::AssertionResult holds(const Bytes& expected) {
    Bytes values(expected.size());
    const auto offsets = offsetsOf(view_.shape);
    for (size_t i = 0; i < offsets.size(); ++i) {
      std::memcpy(&values[2 * i], view_.data + offsets[i], 2);
      view_.data[offsets[i]] = kGap;
    }
    if (memory_ != std::vector(memory_.size(), kGap)) {
      return testing::AssertionFailure() << "a gap was written";
    }
    return sameValues(kType, values.data(), expected);
  }

 private:
  static constexpr uint16_t kGap = 0x1234;

  View<uint16_t> viewOf(size_t count, int layout) {
    const size_t rows = count / kColumns;
    switch (layout % 4) {
      case 0:
        return {memory_.data(), {rows, kColumns}, {kColumns + 3, 1}};
      case 1:
        return {memory_.data(), {count}, {1}};
      case 2:
        return {memory_.data(),
                {rows, 5, 2},
                {1, 2 * static_cast<ptrdiff_t>(rows), static_cast<ptrdiff_t>(11 * rows)}};
      default:
        return {&memory_.back(), {count}, {-3}};
    }
  }

  std::vector<uint16_t> memory_;
  View<uint16_t> view_;
};

Bytes times(const Bytes& block, int copies) {
  Bytes all;
  for (int i = 0; i < copies; ++i) {
    all.insert(all.end(), block.begin(), block.end());
  }
  return all;
}

void checkReductions(Communicator& comm, Pair pair, const std::vector<Bytes>& inputs, int layout) {
  const Bytes expected = expectedFold(pair, inputs);
  const Bytes zeros(expected.size());
  const Reduction reduction = pair.on(comm.rank());
  Strided data(own(inputs), layout);
  Strided out(zeros, layout + 1);
  comm.allreduce(data.view(), out.view(), reduction);
  EXPECT_TRUE(out.holds(expected));
  comm.reduce(data.view(), out.view(), reduction, 0);
  EXPECT_TRUE(comm.rank() != 0 || out.holds(expected));
  comm.allreduceAsync(View(data.view()), View(data.view()), reduction).wait();
  EXPECT_TRUE(data.holds(expected));
  const Strided blocks(times(own(inputs), comm.size()), layout + 2);
  comm.reduceScatter(blocks.view(), out.view(), reduction);
  EXPECT_TRUE(out.holds(expected));
}

void checkCopies(Communicator& comm, const std::vector<Bytes>& inputs, int layout) {
  Bytes expected;
  for (const Bytes& input : inputs) {
    expected.insert(expected.end(), input.begin(), input.end());
  }
  Strided data(own(inputs), layout);
  Strided all(Bytes(expected.size()), layout + 1);
  comm.allgather(data.view(), all.view(), kType);
  EXPECT_TRUE(all.holds(expected));
  comm.broadcast(data.view(), kType, comm.size() - 1);
  EXPECT_TRUE(data.holds(inputs.back()));
}

TEST(Views, EveryCollectiveWithOtherStridesOnEachRank) {
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    int layout = comm.rank();
    for (const size_t rows : {0, 1, 100, worldSize() <= 2 ? 130'000 : 5'000}) {
      SCOPED_TRACE(name + ", " + std::to_string(rows) + " rows");
      const auto inputs = inputsOf(kType, rows * kColumns);
      checkReductions(comm, {kType, Op::avg}, inputs, ++layout);
      checkReductions(comm, {kType, Op::scaledSum}, inputs, ++layout);
      checkCopies(comm, inputs, ++layout);
    }
  }
}

TEST(Views, LongRowsInPlace) {
  Communicator comm = connect();
  constexpr size_t kRows = 1201;
  std::vector<int> data(kRows * 500);
  std::iota(data.begin(), data.end(), 0);
  std::vector<int> expected = data;
  const View view(&data[200], {kRows, 3, 77}, {500, -90, 1});
  for (const ptrdiff_t offset : offsetsOf(view.shape)) {
    *(expected.begin() + 200 + offset) *= comm.size();
  }
  comm.allreduce(view, view, {DataType::int32, Op::sum});
  EXPECT_TRUE(data == expected);
}

TEST(Views, EverySecondElementAgainstAPointer) {
  Communicator comm = connect();
  std::array<int, 8> data{0, 1, 2, 3, 4, 5, 6, 7};
  std::array<int, 4> even{0, 2, 4, 6};
  const int n = comm.size();
  if (comm.rank() != 1) {
    const View view(data.data(), {4}, {2});
    comm.allreduce(view, view, {DataType::int32, Op::sum});
    EXPECT_EQ(data, (std::array{0, 1, 2 * n, 3, 4 * n, 5, 6 * n, 7}));
  } else {
    comm.allreduce(even.data(), even.data(), 4, Op::sum);
    EXPECT_EQ(even, (std::array{0, 2 * n, 4 * n, 6 * n}));
  }
}

TEST(Views, ASelfOverlappingOutputIsRefusedOnEveryRank) {
  Communicator comm = connect();
  std::array<int, 4> data{1, 1, 1, 1};
  const View view(data.data(), {2, 2}, {comm.rank() == 0 ? 1 : 2, 1});
  EXPECT_TRUE(refuses({"rank 0", "overlaps itself"},
                      [&] { comm.allreduce(view, view, {DataType::int32, Op::sum}); }));
  EXPECT_EQ(data, (std::array{1, 1, 1, 1}));
}

}  // namespace
}  // namespace allfold::test
