// The collectives that move a block for each rank, with equal counts and without.
#include <numeric>

#include "comm/adapter.h"
#include "ranks/world.h"

namespace allfold::test {
namespace {

using Values = std::vector<int>;
using Counts = std::vector<size_t>;

// In the handshake, in one segment, in several, and large enough for a scatter's single copy.
constexpr std::array<size_t, 6> kCounts{0, 1, 37, 3001, 30'011, 300'007};
constexpr int kGuard = -7;

/// What `from` has for `to`.
Values blockOf(int from, int to, size_t count) {
  Values values(count);
  std::iota(values.begin(), values.end(), (from * 31 + to + 1) * 1'000'003);
  return values;
}

template <typename BlockOfRank>
Values joined(BlockOfRank block) {
  Values all;
  for (int rank = 0; rank < worldSize(); ++rank) {
    std::ranges::copy(block(rank), std::back_inserter(all));
  }
  return all;
}

/// Unequal, and with some empty.
size_t countFor(size_t most, int first, int second = 0) {
  return most * static_cast<size_t>((3 * first + 2 * second + 4) % 5) / 4;
}

template <typename CountOfRank>
Counts countsOf(CountOfRank count) {
  Counts counts;
  for (int rank = 0; rank < worldSize(); ++rank) {
    counts.push_back(count(rank));
  }
  return counts;
}

size_t ownStart(const Counts& counts) {
  return std::reduce(counts.begin(), counts.begin() + worldRank());
}

/// Whether `call` writes `expected` to a buffer, and nothing beyond.
template <typename Call>
bool writes(Values expected, Call call) {
  Values out(expected.size() + 1, kGuard);
  call(out.data());
  expected.push_back(kGuard);
  return out == expected;
}

template <typename Check>
void forEachCommunicatorAndCount(Check check) {
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    for (const size_t count : kCounts) {
      SCOPED_TRACE(testing::Message() << name << ", count " << count);
      check(comm, worldSize() > 4 ? std::min<size_t>(count, 70'001) : count);
    }
  }
}

int rootFor(size_t count) {
  return static_cast<int>(count % static_cast<size_t>(worldSize()));
}

TEST(Blocks, Alltoall) {
  forEachCommunicatorAndCount([](Communicator& comm, size_t count) {
    Values in = joined([&](int to) { return blockOf(comm.rank(), to, count); });
    const Values expected = joined([&](int from) { return blockOf(from, comm.rank(), count); });
    EXPECT_TRUE(writes(expected, [&](int* out) { comm.alltoall(in.data(), out, count); }));
    comm.alltoallAsync(in.data(), in.data(), count).wait();
    EXPECT_TRUE(in == expected);
  });
}

TEST(Blocks, Alltoallv) {
  forEachCommunicatorAndCount([](Communicator& comm, size_t most) {
    const int self = comm.rank();
    for (const bool inPlace : {false, true}) {
      const auto count = [&](int from, int to) {
        return inPlace ? countFor(most, from + to) : countFor(most, from, to);
      };
      Values in = joined([&](int to) { return blockOf(self, to, count(self, to)); });
      const Values expected =
          joined([&](int from) { return blockOf(from, self, count(from, self)); });
      const auto sent = [&] { return countsOf([&](int to) { return count(self, to); }); };
      const Counts received = countsOf([&](int from) { return count(from, self); });
      if (inPlace) {
        Request request = comm.alltoallvAsync(in.data(), in.data(), sent(), received);
        request.wait();
        EXPECT_TRUE(in == expected);
      } else {
        EXPECT_TRUE(
            writes(expected, [&](int* out) { comm.alltoallv(in.data(), out, sent(), received); }));
      }
    }
  });
}

TEST(Blocks, GatherAndAllgatherv) {
  forEachCommunicatorAndCount([](Communicator& comm, size_t most) {
    const int root = rootFor(most);
    const bool isRoot = comm.rank() == root;
    for (const bool equal : {true, false}) {
      const Counts counts = countsOf([&](int rank) { return equal ? most : countFor(most, rank); });
      const Values in = blockOf(comm.rank(), 0, own(counts));
      const Values all =
          joined([&](int from) { return blockOf(from, 0, counts[static_cast<size_t>(from)]); });
      EXPECT_TRUE(writes(isRoot ? all : Values(), [&](int* out) {
        out = isRoot ? out : nullptr;
        // Ranks may use different forms of equal counts.
        equal&& isRoot ? comm.gather(in.data(), out, most, root)
                       : comm.gatherv(in.data(), out, counts, root);
      }));
      EXPECT_TRUE(writes(all, [&](int* out) { comm.allgatherv(in.data(), out, counts); }));

      Values buffer(all.size());
      int* mine = buffer.data() + ownStart(counts);
      std::ranges::copy(in, mine);
      comm.gathervAsync(mine, buffer.data(), counts, root).wait();
      EXPECT_TRUE(!isRoot || buffer == all);
      comm.allgathervAsync(mine, buffer.data(), counts).wait();
      EXPECT_TRUE(buffer == all);
    }
  });
}

TEST(Blocks, Scatter) {
  forEachCommunicatorAndCount([](Communicator& comm, size_t most) {
    const int root = rootFor(most);
    const bool isRoot = comm.rank() == root;
    for (const bool equal : {true, false}) {
      const Counts counts = countsOf([&](int rank) { return equal ? most : countFor(most, rank); });
      const Values all =
          joined([&](int to) { return blockOf(root, to, counts[static_cast<size_t>(to)]); });
      const Values mine = blockOf(root, comm.rank(), own(counts));
      EXPECT_TRUE(writes(mine, [&](int* out) {
        const int* in = isRoot ? all.data() : nullptr;
        equal ? comm.scatterAsync(in, out, most, root).wait()
              : comm.scatterv(in, out, counts, root);
      }));

      Values buffer = isRoot ? all : Values(all.size());
      int* out = buffer.data() + ownStart(counts);
      comm.scattervAsync(buffer.data(), out, counts, root).wait();
      EXPECT_TRUE(isRoot ? buffer == all : std::equal(mine.begin(), mine.end(), out));
    }
  });
}

TEST(Blocks, ReduceScattervHasTheBitsOfAllreduce) {
  forEachCommunicatorAndCount([](Communicator& comm, size_t most) {
    const Counts counts = countsOf([&](int rank) { return countFor(most / 4, rank); });
    const size_t total = std::reduce(counts.begin(), counts.end());
    for (const Pair pair :
         {Pair{DataType::bfloat16, Op::avg}, Pair{DataType::float16, Op::scaledSum}}) {
      const Bytes in = randomValues(pair.type, total, static_cast<uint64_t>(comm.rank()));
      const Reduction reduction = pair.on(comm.rank());
      Bytes whole(in.size());
      comm.allreduce(in.data(), whole.data(), total, reduction);
      const auto first = whole.begin() + static_cast<ptrdiff_t>(2 * ownStart(counts));
      const Bytes expected(first, first + static_cast<ptrdiff_t>(2 * own(counts)));
      Bytes buffer = in;
      for (std::byte* out : {whole.data(), buffer.data() + 2 * ownStart(counts), buffer.data()}) {
        std::ranges::copy(in, buffer.begin());
        comm.reduceScatterv(buffer.data(), out, counts, reduction);
        EXPECT_TRUE(sameValues(pair.type, out, expected)) << pair;
      }
    }
  });
}

// Odd ranks use every second element, and the others pointers.
TEST(Blocks, Views) {
  forEachCommunicatorAndCount([](Communicator& comm, size_t count) {
    const int self = comm.rank();
    const int root = rootFor(count);
    const size_t stride = 1 + static_cast<size_t>(self % 2);
    const auto spread = [&](const Values& values) {
      Values wide(values.size() * stride, kGuard);
      for (size_t i = 0; i < values.size(); ++i) {
        wide[i * stride] = values[i];
      }
      return wide;
    };
    const auto check = [&](const Values& in, const Values& expected, auto call) {
      const Values wide = spread(in);
      const auto step = static_cast<ptrdiff_t>(stride);
      return writes(spread(expected), [&](int* out) {
        call(View<const int>(wide.data(), {in.size()}, {step}),
             View<int>(out, {expected.size()}, {step}));
      });
    };
    const Values given = joined([&](int to) { return blockOf(self, to, count); });
    const Values got = joined([&](int from) { return blockOf(from, self, count); });
    EXPECT_TRUE(
        check(given, got, [&](auto in, auto out) { comm.alltoall(in, out, DataType::int32); }));
    EXPECT_TRUE(check(blockOf(self, root, count), self == root ? got : Values(),
                      [&](auto in, auto out) { comm.gather(in, out, DataType::int32, root); }));
    EXPECT_TRUE(check(self == root ? given : Values(), blockOf(root, self, count),
                      [&](auto in, auto out) { comm.scatter(in, out, DataType::int32, root); }));

    Values buffer = spread(given);
    const View<int> both(buffer.data(), {given.size()}, {static_cast<ptrdiff_t>(stride)});
    comm.alltoall(both, both, DataType::int32);
    EXPECT_TRUE(buffer == spread(got));
  });
}

TEST(Blocks, CountsThatDisagreeOrAreBadRaiseOnAll) {
  ALLFOLD_NEED_RANKS(2);
  const auto size = static_cast<size_t>(worldSize());
  const bool odd = worldRank() == 1;
  for (const auto& [name, options] : placements()) {
    SCOPED_TRACE(name);
    Communicator comm = connect(options);
    for (const size_t count : {2, 50'000}) {
      const Values in((count + 1) * size, 1);
      Values out(in.size(), kGuard);
      const Counts equal(size, count);
      Counts more = equal;
      ++more.front();
      Counts moved = more;
      std::ranges::reverse(moved);
      const auto disagree = [&](std::initializer_list<std::string_view> words, auto call) {
        return fails(ErrorCode::mismatch, words, call);
      };
      EXPECT_TRUE(disagree({"counts", "rank 1"},
                           [&] { comm.allgatherv(in.data(), out.data(), odd ? moved : more); }));
      EXPECT_TRUE(disagree({"count", "rank 1"},
                           [&] { comm.scatterv(in.data(), out.data(), odd ? more : equal, 0); }));
      EXPECT_TRUE(
          disagree({"root"}, [&] { comm.gather(in.data(), out.data(), count, odd ? 1 : 0); }));
      const std::string words = "rank 1 sends " + std::to_string(count + 1) +
                                " to rank 0, which expects " + std::to_string(count);
      EXPECT_TRUE(disagree(
          {words}, [&] { comm.alltoallv(in.data(), out.data(), odd ? more : equal, equal); }));
      EXPECT_TRUE(disagree({"collective"}, [&] {
        odd ? comm.alltoallv(in.data(), out.data(), equal, equal)
            : comm.alltoall(in.data(), out.data(), count);
      }));
      EXPECT_TRUE(refuses({"rank 1", "0 counts for"}, [&] {
        comm.alltoallv(in.data(), out.data(), odd ? Counts() : equal, equal);
      }));
      EXPECT_TRUE(refuses({"overflows"}, [&] {
        comm.reduceScatterv(in.data(), out.data(), Counts(size, SIZE_MAX), Op::sum);
      }));
      EXPECT_TRUE(refuses({"overlaps"}, [&] { comm.alltoall(out.data(), out.data() + 1, count); }));
      EXPECT_TRUE(refuses({"lists of counts"},
                          [&] { comm.alltoallv(out.data(), out.data(), more, moved); }));
      EXPECT_TRUE(out == Values(in.size(), kGuard));
      EXPECT_TRUE(works(comm));
    }
  }
}

// As an adapter has them in a list of buffers: in no order, and with gaps.
TEST(Blocks, MayLieAnywhere) {
  const auto size = static_cast<size_t>(worldSize());
  const auto rank = static_cast<size_t>(worldRank());
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    for (const size_t unit : {3, 70'001}) {
      const size_t room = 3 * unit;
      const auto countOf = [&](size_t from, size_t to) { return (from + 2 * to + 1) % 3 * unit; };
      const auto valueOf = [](size_t from, size_t to, size_t index) {
        return static_cast<int32_t>(index * 10'000 + from * 100 + to);
      };
      std::vector<int32_t> in(size * room, -2);
      std::vector<int32_t> out(in.size(), -1);
      std::vector<int32_t> expected = out;
      std::vector<size_t> sent;
      std::vector<size_t> received;
      std::vector<size_t> starts;
      for (size_t peer = 0; peer < size; ++peer) {
        const size_t start = starts.emplace_back((size - 1 - peer) * room + 1);
        sent.push_back(countOf(rank, peer));
        received.push_back(countOf(peer, rank));
        for (size_t index = 0; index < sent.back(); ++index) {
          in[start + index] = valueOf(rank, peer, index);
        }
        for (size_t index = 0; index < received.back(); ++index) {
          expected[start + index] = valueOf(peer, rank, index);
        }
      }
      const detail::Counts counts{sent, received, starts, starts};
      detail::Adapter::run(comm, {.collective = detail::Collective::alltoallv,
                                  .in = in.data(),
                                  .out = out.data(),
                                  .reduction = {DataType::int32, Op::sum},
                                  .counts = &counts});
      EXPECT_TRUE(out == expected) << name << ", " << unit;
    }
  }
}

}  // namespace
}  // namespace allfold::test
