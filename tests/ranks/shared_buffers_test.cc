// Calls on buffers from Communicator::allocate, of which any may be ordinary instead.
#include <numeric>

#include "ranks/world.h"

namespace allfold::test {
namespace {

/// Which of a call's buffers are shared.
struct Sharing {
  bool in;
  bool out;
  bool lastRankToo = true;
};

constexpr std::array kSharings{Sharing{true, true}, Sharing{true, false}, Sharing{false, true},
                               Sharing{true, true, false}};

/// Element `index` of the input of `rank`.
int inputAt(size_t rank, size_t index) {
  return static_cast<int>(index % 100'003 * 7 + rank * 1'000'003);
}

int sumAt(size_t index) {
  int sum = 0;
  for (size_t rank = 0; std::cmp_less(rank, worldSize()); ++rank) {
    sum += inputAt(rank, index);
  }
  return sum;
}

class SharedCalls {
 public:
  SharedCalls(Communicator& comm, Sharing sharing, size_t total)
      : comm_(comm),
        sharedIn_(comm.allocate((total + 3) * sizeof(int))),
        sharedOut_(comm.allocate((total + 4) * sizeof(int))),
        ordinary_(2 * total + 1),
        total_(total) {
    const bool shares = sharing.lastRankToo || comm.rank() + 1 < comm.size();
    const int shift = comm.rank() % 4;  // The ranks' buffers need not start alike.
    in = shares && sharing.in ? sharedIn_.data<int>() + shift : ordinary_.data();
    out = shares && sharing.out ? sharedOut_.data<int>() + shift : ordinary_.data() + total;
  }

  /// Checks `count` results and the element after them, and returns how the call ran.
  template <typename Call, typename Expected>
  std::string check(const char* name, size_t count, Call call, Expected expected) {
    const auto rank = static_cast<size_t>(comm_.rank());
    for (size_t index = 0; index < total_; ++index) {
      in[index] = inputAt(rank, index);
    }
    std::fill_n(out, total_ + 1, -7);
    call();
    size_t wrong = out[count] != -7 ? 1 : 0;
    for (size_t index = 0; index < total_; ++index) {
      wrong +=
          in[index] != inputAt(rank, index) || (index < count && out[index] != expected(index));
    }
    EXPECT_EQ(wrong, 0U) << name << " on rank " << rank;
    return comm_.describeLastCall();
  }

  int* in;
  int* out;

 private:
  Communicator& comm_;
  SharedBuffer sharedIn_;
  SharedBuffer sharedOut_;
  std::vector<int> ordinary_;
  size_t total_;
};

/// Returns how each call ran. The first is the allreduce.
std::vector<std::string> checkEveryCollective(Communicator& comm, Sharing sharing, size_t count) {
  const auto size = static_cast<size_t>(comm.size());
  const auto rank = static_cast<size_t>(comm.rank());
  const size_t total = count * size;
  const int root = comm.size() / 2;
  const size_t atRoot = comm.rank() == root ? total : 0;
  SharedCalls calls(comm, sharing, total);
  const int* in = calls.in;
  int* out = calls.out;
  const auto gathered = [&](size_t index) { return inputAt(index / count, index % count); };
  return {calls.check(
              "allreduce", total, [&] { comm.allreduce(in, out, total, Op::sum); }, sumAt),
          calls.check(
              "reduce", atRoot, [&] { comm.reduce(in, out, total, Op::sum, root); }, sumAt),
          calls.check(
              "allgather", total, [&] { comm.allgather(in, out, count); }, gathered),
          calls.check(
              "gather", atRoot, [&] { comm.gather(in, out, count, root); }, gathered),
          calls.check(
              "scatter", count, [&] { comm.scatter(in, out, count, root); },
              [&](size_t index) { return inputAt(size / 2, rank * count + index); }),
          calls.check(
              "alltoall", total, [&] { comm.alltoall(in, out, count); },
              [&](size_t index) { return inputAt(index / count, rank * count + index % count); }),
          calls.check(
              "broadcast", total,
              [&] {
                std::copy_n(in, atRoot, out);
                comm.broadcast(out, total, root);
              },
              [&](size_t index) { return inputAt(size / 2, index); }),
          calls.check(
              "reduceScatter", count, [&] { comm.reduceScatter(in, out, count, Op::sum); },
              [&](size_t index) { return sumAt(rank * count + index); })};
}

bool isOnOneSharedHost(const Communicator& comm) {
  return comm.describe().find("on 1 host, shared memory") != std::string::npos &&
         comm.describe().find("algorithm auto") != std::string::npos;
}

TEST(SharedBuffers, EveryCollectiveWithEitherBufferShared) {
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    for (const Sharing sharing : kSharings) {
      SCOPED_TRACE(testing::Message() << name << ", in " << sharing.in << ", out " << sharing.out);
      checkEveryCollective(comm, sharing, 9001);
      if (!isOnOneSharedHost(comm)) {
        continue;
      }
      const std::vector<std::string> ways = checkEveryCollective(comm, sharing, 70'001);
      // A broadcast has one buffer, and a reduce-scatter's output is written by its own rank.
      const size_t unstaged = !sharing.lastRankToo ? 0 : sharing.in == sharing.out ? 8 : 6;
      for (const std::string& way : std::span(ways).first(unstaged)) {
        EXPECT_TRUE(way.ends_with("puts") || way.ends_with("buffers")) << way;
      }
      EXPECT_TRUE(sharing.lastRankToo || ways.front() == "in shared memory") << ways.front();
    }
  }
}

TEST(SharedBuffers, BlocksOfUnequalLengths) {
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    const auto rank = static_cast<size_t>(comm.rank());
    std::vector<size_t> counts;
    std::vector<size_t> owners;  // Of each element.
    std::vector<size_t> starts;
    for (size_t owner = 0; std::cmp_less(owner, comm.size()); ++owner) {
      starts.push_back(owners.size());
      counts.push_back(owner == 2 ? 0 : 20'000 + 3001 * owner);
      owners.resize(owners.size() + counts.back(), owner);
    }
    const size_t own = counts[rank];
    SharedCalls calls(comm, {true, true}, owners.size());
    calls.check(
        "allgatherv", owners.size(), [&] { comm.allgatherv(calls.in, calls.out, counts); },
        [&](size_t index) { return inputAt(owners[index], index - starts[owners[index]]); });
    calls.check(
        "reduceScatterv", own, [&] { comm.reduceScatterv(calls.in, calls.out, counts, Op::sum); },
        [&](size_t index) { return sumAt(starts[rank] + index); });
    calls.check(
        "scatterv", own, [&] { comm.scatterv(calls.in, calls.out, counts, 0); },
        [&](size_t index) { return inputAt(0, starts[rank] + index); });
  }
}

TEST(SharedBuffers, AreTheFirstLevelOfACallAcrossHosts) {
  ALLFOLD_NEED_RANKS(3);
  Communicator comm = connect({.hostId = std::to_string(worldRank() / 2)});
  const std::string way = checkEveryCollective(comm, {true, false}, 300'000).front();
  if (comm.describe().find("shared memory") != std::string::npos) {
    EXPECT_NE(way.find("from shared inputs"), std::string::npos) << way;
  }
}

TEST(SharedBuffers, ServeOtherCommunicators) {
  constexpr size_t kCount = 100'000;
  Communicator comm = connect();
  const SharedBuffer buffer = comm.allocate(kCount * sizeof(int));
  Communicator reversed = comm.split(0, -comm.rank());
  int* values = buffer.data<int>();
  std::fill_n(values, kCount, 1);
  reversed.allreduce(values, values, kCount, Op::sum);
  EXPECT_EQ(std::count(values, values + kCount, comm.size()), kCount);
  if (isOnOneSharedHost(comm)) {
    EXPECT_EQ(reversed.describeLastCall(), "in shared memory, between shared buffers");
  }
}

TEST(SharedBuffers, AreZeroedWhenTheirMemoryIsUsedAgain) {
  Communicator comm = connect();
  for (const size_t count : {300'000U, 100'000U, 300'000U, 500'000U}) {
    const SharedBuffer buffer = comm.allocate(count * sizeof(int));
    EXPECT_EQ(std::count(buffer.data<int>(), buffer.data<int>() + count, 0), count);
    std::fill_n(buffer.data<int>(), count, -1);
  }
}

// The sender changes its buffer as soon as the send has ended.
TEST(SharedBuffers, AreSent) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect();
  const int next = (comm.rank() + 1) % comm.size();
  const int previous = (comm.rank() + comm.size() - 1) % comm.size();
  for (const size_t count : {100U, 29'697U, 200'001U, 2'000'003U}) {
    const SharedBuffer buffer = comm.allocate(count * sizeof(int));
    const std::span sent(buffer.data<int>(), count);
    std::vector<int> received(count);
    std::vector<int> expected(count);
    for (int round = 0; round < 3; ++round) {
      std::iota(sent.begin(), sent.end(), comm.rank() + round);
      std::iota(expected.begin(), expected.end(), previous + round);
      comm.send(sent.data(), count, next);
      std::ranges::fill(sent, -1);
      comm.receive(received.data(), count, previous);
      EXPECT_TRUE(received == expected) << count;
    }
  }
}

// The message starts in the middle of the buffer, and the values around it must stay as they are.
TEST(SharedBuffers, AreReceivedInto) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect();
  const int next = (comm.rank() + 1) % comm.size();
  const int previous = (comm.rank() + comm.size() - 1) % comm.size();
  for (const size_t count : {100U, 29'697U, 200'001U, 2'000'003U}) {
    const SharedBuffer source = comm.allocate(count * sizeof(int));
    const SharedBuffer target = comm.allocate((count + 8) * sizeof(int));
    const std::span received(target.data<int>(), count + 8);
    std::vector<int> ordinary(count);
    std::vector<int> expected(count + 8, -1);
    for (int round = 0; round < 4; ++round) {
      const std::span sent(round % 2 == 0 ? ordinary.data() : source.data<int>(), count);
      std::iota(sent.begin(), sent.end(), comm.rank() + round);
      std::iota(expected.begin() + 3, expected.end() - 5, previous + round);
      std::ranges::fill(received, -1);
      auto receive = comm.receiveAsync(&received[3], count + 5, previous);
      comm.send(sent.data(), count, next);
      receive.wait();
      EXPECT_TRUE(std::ranges::equal(received, expected)) << count << " in round " << round;
    }
  }
}

}  // namespace
}  // namespace allfold::test
