// The collectives other than allreduce.
#include <thread>

#include "ranks/world.h"

namespace allfold::test {
namespace {

constexpr Pair kPair{DataType::bfloat16, Op::sum};

/// Runs `check` in every placement, with counts that take each route.
template <typename Check>
void everywhere(Check check) {
  const size_t large = worldSize() <= 3 ? 1'700'001 : 70'001;
  std::vector<Communicator> comms;
  for (const Placement& placement : placements()) {
    comms.push_back(connect(placement.options));
  }
  for (const size_t count : {size_t{0}, size_t{1}, size_t{7}, size_t{5000}, large}) {
    const auto inputs = inputsOf(kPair.type, count);
    const Bytes sum = expectedFold(kPair, inputs);
    for (Communicator& comm : comms) {
      SCOPED_TRACE(comm.describe() + ", count " + std::to_string(count));
      check(comm, count, inputs, sum);
    }
  }
}

size_t ownBlock(const Bytes& block) {
  return static_cast<size_t>(worldRank()) * block.size();
}

TEST(Collectives, ReduceScatterHasTheBitsOfAllreduce) {
  everywhere(
      [](Communicator& comm, size_t count, const std::vector<Bytes>& inputs, const Bytes& sum) {
        // Block b is the input rotated by b elements, so that no two are alike.
        const auto rotated = [&](Bytes values, int block) {
          std::ranges::rotate(
              values, values.begin() + (count > 0 ? 2 * (block % static_cast<int>(count)) : 0));
          return values;
        };
        Bytes in;
        for (int block = 0; block < comm.size(); ++block) {
          std::ranges::copy(rotated(own(inputs), block), std::back_inserter(in));
        }
        Bytes apart(sum.size());
        const Bytes original = in;
        for (std::byte* out : {apart.data(), in.data() + ownBlock(sum), in.data()}) {
          std::ranges::copy(original, in.begin());
          comm.reduceScatter(in.data(), out, count, {kPair.type, kPair.op});
          EXPECT_TRUE(sameValues(kPair.type, out, rotated(sum, comm.rank())));
        }
      });
}

TEST(Collectives, Allgather) {
  everywhere([](Communicator& comm, size_t count, const std::vector<Bytes>& inputs, const Bytes&) {
    Bytes expected;
    for (const Bytes& input : inputs) {
      expected.insert(expected.end(), input.begin(), input.end());
    }
    Bytes out(expected.size());
    comm.allgather(own(inputs).data(), out.data(), count, kPair.type);
    EXPECT_TRUE(out == expected);
    std::ranges::fill(out, std::byte{0});
    std::byte* block = out.data() + ownBlock(inputs[0]);
    std::ranges::copy(own(inputs), block);
    comm.allgather(block, out.data(), count, kPair.type);
    EXPECT_TRUE(out == expected);
  });
}

TEST(Collectives, ReduceWritesOnlyOnTheRoot) {
  everywhere(
      [](Communicator& comm, size_t count, const std::vector<Bytes>& inputs, const Bytes& sum) {
        Bytes data = own(inputs);
        comm.reduce(data.data(), data.data(), count, {kPair.type, kPair.op}, 0);
        EXPECT_TRUE(sameValues(kPair.type, data.data(), comm.rank() == 0 ? sum : own(inputs)));
        const int root = comm.size() - 1;
        Bytes out(sum.size());
        comm.reduce(own(inputs).data(), comm.rank() == root ? out.data() : nullptr, count,
                    {kPair.type, kPair.op}, root);
        EXPECT_TRUE(comm.rank() != root || sameValues(kPair.type, out.data(), sum));
      });
}

TEST(Collectives, Broadcast) {
  everywhere([](Communicator& comm, size_t count, const std::vector<Bytes>& inputs, const Bytes&) {
    for (const int root : {0, comm.size() / 2}) {
      Bytes data = own(inputs);
      comm.broadcast(data.data(), count, kPair.type, root);
      EXPECT_TRUE(data == inputs[static_cast<size_t>(root)]);
    }
  });
}

TEST(Collectives, NoRankLeavesABarrierBeforeTheLastArrives) {
  // All test ranks share a machine, and so this clock.
  const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
  for (const auto& [name, options] : placements()) {
    Communicator comm = connect(options);
    if (comm.rank() == comm.size() / 2) {
      std::this_thread::sleep_for(std::chrono::milliseconds(30));
    }
    auto arrived = now();
    comm.barrier();
    const auto left = now();
    comm.allreduce(&arrived, &arrived, 1, Op::max);
    EXPECT_GE(left, arrived) << name;
  }
}

}  // namespace
}  // namespace allfold::test
