// The calls that only move data leave in memory just what MPI's own do.
#include <unistd.h>

#include <chrono>
#include <numeric>
#include <random>

#include "preload/harness.h"

namespace allfold::test {
namespace {

/// Ways to describe an even number of ints.
class Types {
 public:
  enum Kind : uint8_t { ints, pairs, spaced, swapped, kinds };

  struct Description {
    MPI_Datatype type;
    int perElement;
    int extent;  // In ints.
  };

  Description operator[](Kind kind) const {
    return std::array<Description, kinds>{
        {{MPI_INT, 1, 1}, {pair_, 2, 2}, {spaced_, 2, 3}, {swapped_, 2, 2}}}[kind];
  }

 private:
  static constexpr std::array kBackwards{1, 0};

  DerivedType pair_{MPI_Type_contiguous, 2, MPI_INT};
  DerivedType spaced_{MPI_Type_vector, 2, 1, 2, MPI_INT};
  DerivedType swapped_{MPI_Type_create_indexed_block, 2, 1, kBackwards.data(), MPI_INT};
};

/// Blocks in a buffer that has room around them.
struct Side {
  /// With `scattered`, they lie backwards and apart.
  Side(Types::Description description, const std::vector<int>& ints, bool scattered, int seed)
      : type(description.type), counts(ints.size()), starts(ints.size()) {
    int end = 0;
    for (size_t step = 0; step < ints.size(); ++step) {
      const size_t block = scattered ? ints.size() - 1 - step : step;
      counts[block] = ints[block] / description.perElement;
      starts[block] = end;
      end += counts[block] + (scattered ? 3 : 0);
    }
    memory.resize(static_cast<size_t>(end) * static_cast<size_t>(description.extent) + 4);
    std::iota(memory.begin(), memory.end(), seed);
  }

  int* data() { return memory.data() + 2; }

  MPI_Datatype type;
  std::vector<int> counts;
  std::vector<int> starts;
  std::vector<int> memory;
};

enum class Call : uint8_t {
  bcast,
  allgather,
  alltoall,
  gather,
  scatter,
  allgatherv,
  alltoallv,
  gatherv,
  scatterv,
  calls
};

struct Case {
  Call call;
  int unit;  // Ints in a block.
  int root;
  bool inPlace;
  bool scattered;
  Types::Kind inKind;
  Types::Kind outKind;
  int onlyLong = -1;  // If it is a rank, the others' blocks are short.

  bool varies() const { return call >= Call::allgatherv; }

  std::vector<int> intsOf(bool output) const {
    const bool gathers = call != Call::bcast && call != Call::scatter && call != Call::scatterv;
    const bool scatters = call == Call::alltoall || call == Call::alltoallv ||
                          call == Call::scatter || call == Call::scatterv;
    const auto of = [&](int rank) {
      const int sender = call == Call::alltoallv && !output ? worldRank() : rank;
      const int length = onlyLong < 0 || sender == onlyLong ? unit : 2;
      return varies() ? (rank + (call == Call::alltoallv ? worldRank() : 0) + root) % 3 * length
                      : unit;
    };
    if (!(output ? gathers : scatters)) {
      return {of(worldRank())};
    }
    std::vector<int> ints(static_cast<size_t>(worldSize()));
    std::ranges::generate(ints, [&, rank = 0]() mutable { return of(rank++); });
    return ints;
  }
};

#define ALLFOLD_EITHER(name) (plain ? ALLFOLD_PLAIN(name) : MPI_##name)

/// Both buffers after the call. What counts only at the root is nonsense elsewhere.
std::array<std::vector<int>, 2> run(const Case& c, const Types& types, MPI_Comm comm, bool plain) {
  Side in(types[c.inKind], c.intsOf(false), c.scattered && c.varies(), worldRank() << 22);
  Side out(types[c.outKind], c.intsOf(true), c.scattered && c.varies(),
           ~(worldRank() << 22) / 2 - (1 << 20));
  const bool isRoot = worldRank() == c.root;
  const auto atRoot = [&]<typename T>(T value, std::type_identity_t<T> elsewhere) {
    return isRoot ? value : elsewhere;
  };
  const void* send = c.inPlace ? MPI_IN_PLACE : in.data();
  const void* sendToRoot = atRoot(send, in.data());
  void* receiveFromRoot = isRoot && c.inPlace ? MPI_IN_PLACE : out.data();
  const int status = [&] {
    switch (c.call) {
      case Call::bcast:
        return ALLFOLD_EITHER(Bcast)(out.data(), out.counts[0], out.type, c.root, comm);
      case Call::allgather:
        return ALLFOLD_EITHER(Allgather)(send, in.counts[0], in.type, out.data(), out.counts[0],
                                         out.type, comm);
      case Call::alltoall:
        return ALLFOLD_EITHER(Alltoall)(send, in.counts[0], in.type, out.data(), out.counts[0],
                                        out.type, comm);
      case Call::gather:
        return ALLFOLD_EITHER(Gather)(sendToRoot, in.counts[0], in.type,
                                      atRoot(out.data(), nullptr), atRoot(out.counts[0], -1),
                                      atRoot(out.type, MPI_DATATYPE_NULL), c.root, comm);
      case Call::scatter:
        return ALLFOLD_EITHER(Scatter)(atRoot(in.data(), nullptr), atRoot(in.counts[0], -1),
                                       atRoot(in.type, MPI_DATATYPE_NULL), receiveFromRoot,
                                       out.counts[0], out.type, c.root, comm);
      case Call::allgatherv:
        return ALLFOLD_EITHER(Allgatherv)(send, in.counts[0], in.type, out.data(),
                                          out.counts.data(), out.starts.data(), out.type, comm);
      case Call::alltoallv:
        return ALLFOLD_EITHER(Alltoallv)(send, in.counts.data(), in.starts.data(), in.type,
                                         out.data(), out.counts.data(), out.starts.data(), out.type,
                                         comm);
      case Call::gatherv:
        return ALLFOLD_EITHER(Gatherv)(
            sendToRoot, in.counts[0], in.type, atRoot(out.data(), nullptr),
            atRoot(out.counts.data(), nullptr), atRoot(out.starts.data(), nullptr),
            atRoot(out.type, MPI_DATATYPE_NULL), c.root, comm);
      default:
        return ALLFOLD_EITHER(Scatterv)(
            atRoot(in.data(), nullptr), atRoot(in.counts.data(), nullptr),
            atRoot(in.starts.data(), nullptr), atRoot(in.type, MPI_DATATYPE_NULL), receiveFromRoot,
            out.counts[0], out.type, c.root, comm);
    }
  }();
  EXPECT_EQ(status, MPI_SUCCESS);
  return {std::move(in.memory), std::move(out.memory)};
}

testing::AssertionResult isAsInMpi(const Case& c, const Types& types, MPI_Comm comm, bool taken) {
  const int before = passedOn;
  const auto actual = run(c, types, comm, false);
  const int passed = passedOn - before;
  return testing::AssertionResult(actual == run(c, types, comm, true) && (!taken || passed == 0))
         << "call " << static_cast<int>(c.call) << ", unit " << c.unit << ", root " << c.root
         << ", in place " << c.inPlace << ", scattered " << c.scattered << ", kinds " << +c.inKind
         << +c.outKind << ", passed on " << passed;
}

constexpr std::array kUnits{0, 2, 8, 10, 200, 2176, 4352, 4354, 9000, 140'002};

TEST(Exchanges, OfContiguousDataAreTakenOnOneHost) {
  const Types types;
  const Duplicate comm;
  int turn = 0;
  for (int call = 0; call < static_cast<int>(Call::calls); ++call) {
    for (const int unit : kUnits) {
      for (const bool inPlace : {false, true}) {
        ++turn;
        const Case c{static_cast<Call>(call),
                     unit,
                     turn / 2 % worldSize(),
                     inPlace,
                     turn % 3 == 0 && (!inPlace || static_cast<Call>(call) != Call::alltoallv),
                     worldRank() % 2 == 0 ? Types::ints : Types::pairs,
                     worldRank() == 1 ? Types::ints : Types::pairs};
        EXPECT_TRUE(isAsInMpi(c, types, comm, onOneHost()));
      }
    }
  }
}

TEST(Exchanges, RanksMayDescribeTheDataInAnyWay) {
  const Types types;
  onADuplicate([&](MPI_Comm comm) {
    std::mt19937 common(1);
    std::mt19937 mine(2 + static_cast<unsigned>(worldRank()));
    for (int turn = 0; turn < 250; ++turn) {
      const auto kind = [&] { return static_cast<Types::Kind>(mine() % 8 % 6 % Types::kinds); };
      const Case c{static_cast<Call>(common() % static_cast<unsigned>(Call::calls)),
                   kUnits[common() % kUnits.size()],
                   static_cast<int>(common() % 97) % worldSize(),
                   common() % 3 == 0,
                   mine() % 2 == 0,
                   kind(),
                   kind()};
      EXPECT_TRUE(isAsInMpi(c, types, comm, false));
    }
  });
}

TEST(Exchanges, OneRankMayHaveAllTheLongBlocks) {
  const Types types;
  const Duplicate comm;
  std::mt19937 common(4);
  std::mt19937 mine(5 + static_cast<unsigned>(worldRank()));
  for (int turn = 0; turn < 80; ++turn) {
    const bool contiguous = turn % 4 < 3;
    const auto kind = [&] { return static_cast<Types::Kind>(mine() % (contiguous ? 2 : 4)); };
    const Call call = common() % 2 == 0 ? Call::gatherv : Call::alltoallv;
    const Case c{call,
                 kUnits[kUnits.size() - 1 - common() % 4],
                 static_cast<int>(common() % 97) % worldSize(),
                 call == Call::gatherv && common() % 2 == 0,
                 mine() % 2 == 0,
                 kind(),
                 kind(),
                 static_cast<int>(common() % 97) % worldSize()};
    EXPECT_TRUE(isAsInMpi(c, types, comm, contiguous && onOneHost()));
  }
}

TEST(Exchanges, ASenderMayChangeItsLongBlockOnceItsCallHasEnded) {
  const Duplicate comm;
  constexpr int kLong = 1'000'000;
  std::vector counts(static_cast<size_t>(worldSize()), 0);
  const std::vector starts = counts;
  counts[1] = kLong;
  std::vector<int> data(kLong);
  for (int call = 0; call < 10; ++call) {
    std::ranges::fill(data, worldRank() == 1 ? call : -1);
    MPI_Gatherv(worldRank() == 0 ? MPI_IN_PLACE : data.data(), worldRank() == 1 ? kLong : 0,
                MPI_INT, data.data(), counts.data(), starts.data(), MPI_INT, 0, comm);
    if (worldRank() == 0) {
      EXPECT_EQ(std::ranges::count(data, call), kLong);
    }
    data.back() = -1;
  }
}

TEST(Exchanges, ALongBlockThatIsTooLongWritesNoFurther) {
  if (!onOneHost()) {
    GTEST_SKIP() << "across hosts the call is MPI's";
  }
  const Duplicate comm;
  constexpr int kRoom = 100'000;
  std::vector counts(static_cast<size_t>(worldSize()), 0);
  const std::vector starts = counts;
  counts[1] = kRoom;
  std::vector data(kRoom + 1, worldRank());
  const int before = passedOn;
  const int status =
      MPI_Gatherv(worldRank() == 0 ? MPI_IN_PLACE : data.data(), worldRank() == 1 ? kRoom + 1 : 0,
                  MPI_INT, data.data(), counts.data(), starts.data(), MPI_INT, 0, comm);
  if (passedOn != before) {
    GTEST_SKIP() << "with a core for each rank, or without single copy, the call is MPI's";
  }
  EXPECT_TRUE(isError(status, worldRank() == 0 ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
  EXPECT_EQ(data.back(), worldRank());
}

TEST(Exchanges, SmallDataOfAnyTypeIsTaken) {
  const Types types;
  for (int call = 0; call < static_cast<int>(Call::calls); ++call) {
    const Case c{static_cast<Call>(call), 20, 1, false, true, Types::spaced, Types::swapped};
    EXPECT_TRUE(isAsInMpi(c, types, MPI_COMM_WORLD, onOneHost()));
  }
}

TEST(Exchanges, AddressesCountFromBottom) {
  onADuplicate([](MPI_Comm comm) {
    std::array data{worldRank() + 1, worldRank() + 2};
    MPI_Aint address = 0;
    MPI_Get_address(&data[1], &address);
    const DerivedType second(MPI_Type_create_hindexed_block, 1, 1, &address, MPI_INT);
    EXPECT_EQ(MPI_Bcast(MPI_BOTTOM, 1, second, 1, comm), MPI_SUCCESS);
    EXPECT_EQ(data, (std::array{worldRank() + 1, 3}));
  });
}

// The root waits for a message that the others send only after their calls, and the reverse.
TEST(Exchanges, SendersOfSmallDataRunAhead) {
  const Duplicate comm;
  constexpr int kCalls = 10;
  const auto waitFor = [&](bool waits, int peer) {
    waits ? MPI_Recv(nullptr, 0, MPI_INT, peer, 0, comm, MPI_STATUS_IGNORE)
          : MPI_Send(nullptr, 0, MPI_INT, peer, 0, comm);
  };
  if (!onOneHost()) {
    GTEST_SKIP() << "across hosts, MPI's algorithms decide who waits";
  }
  if (worldRank() == 1) {
    waitFor(true, 0);
  }
  for (int call = 0; call < kCalls; ++call) {
    int value = call + worldRank();
    int sum = 0;
    MPI_Bcast(&value, 1, MPI_INT, 0, comm);
    MPI_Reduce(&value, &sum, 1, MPI_INT, MPI_SUM, 1, comm);
    EXPECT_EQ(sum, worldRank() == 1 ? call * worldSize() : 0);
  }
  if (worldRank() == 0) {
    waitFor(false, 1);
  }
}

TEST(Exchanges, ASenderThatIsFarAheadOverwritesNothing) {
  onADuplicate([](MPI_Comm comm) {
    std::mt19937 common(3);
    int wrong = 0;
    for (int call = 0; call < 2500; ++call) {
      const int count = 1 + static_cast<int>(common() % (call < 1500 ? 12 : 4000));
      std::vector<int> data(static_cast<size_t>(count), worldRank() == 0 ? call : -1);
      if (call % 700 == 0 && worldRank() == 1) {
        usleep(5000);
      }
      MPI_Bcast(data.data(), count, MPI_INT, 0, comm);
      wrong += std::ranges::count(data, call) == count ? 0 : 1;
    }
    EXPECT_EQ(wrong, 0);
  });
}

TEST(Exchanges, NoRankLeavesABarrierEarly) {
  onADuplicate([](MPI_Comm comm) {
    const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
    for (int late = 0; late < worldSize(); ++late) {
      usleep(worldRank() == late ? 3000 : 0);
      int64_t entered = now();
      MPI_Barrier(comm);
      const int64_t left = now();
      ALLFOLD_PLAIN(Bcast)(&entered, 1, MPI_INT64_T, late, comm);
      EXPECT_GE(left, entered);
    }
  });
}

TEST(Exchanges, TooMuchDataIsAnErrorAndWritesNoFurther) {
  if (!onOneHost()) {
    GTEST_SKIP() << "across hosts the call is MPI's";
  }
  const Duplicate comm;
  std::array data{worldRank(), worldRank()};
  const int status = MPI_Bcast(data.data(), worldRank() == 1 ? 1 : 2, MPI_INT, 0, comm);
  EXPECT_TRUE(isError(status, worldRank() == 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
  EXPECT_EQ(data[1], worldRank() == 1 ? 1 : 0);
  EXPECT_TRUE(takes(comm));
}

TEST(Exchanges, LengthsMayDifferAcrossTheSizeOfAnEntry) {
  if (!onOneHost()) {
    GTEST_SKIP() << "across hosts the call is MPI's";
  }
  constexpr int kLong = 1'000'000;
  const bool isOdd = worldRank() == worldSize() - 1;
  std::vector<char> data(kLong, worldRank() == 0 ? 1 : 0);
  EXPECT_EQ(MPI_Bcast(data.data(), isOdd ? kLong : 100, MPI_CHAR, 0, Duplicate()), MPI_SUCCESS);
  EXPECT_EQ(std::ranges::count(data, 1), worldRank() == 0 ? kLong : 100);
  if (worldSize() == 2) {  // With more, MPI's own algorithm may leave the others waiting.
    const int status = MPI_Bcast(data.data(), isOdd ? 100 : kLong, MPI_CHAR, 0, Duplicate());
    EXPECT_TRUE(isError(status, isOdd ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
  }
}

// The manual gives these limits.
TEST(Exchanges, ASenderMayBeAsFarAheadAsItsMailboxHolds) {
  if (!onOneHost() || std::getenv("HWLOC_SYNTHETIC") != nullptr) {
    GTEST_SKIP() << "it takes one flat host";
  }
  for (const auto& [calls, bytes] : {std::pair(128, 96), std::pair(16, 4000)}) {
    const Duplicate comm;
    if (worldRank() == 1) {
      MPI_Recv(nullptr, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    }
    for (int call = 0; call < calls; ++call) {
      std::vector data(static_cast<size_t>(bytes), static_cast<char>(worldRank() == 0 ? call : -1));
      MPI_Bcast(data.data(), bytes, MPI_CHAR, 0, comm);
      EXPECT_EQ(std::ranges::count(data, static_cast<char>(call)), bytes);
    }
    if (worldRank() == 0) {
      MPI_Send(nullptr, 0, MPI_INT, 1, 0, comm);
    }
  }
}

TEST(Exchanges, ABadRootGetsMpisOwnError) {
  onADuplicate([](MPI_Comm comm) {
    int value = 0;
    EXPECT_TRUE(isError(MPI_Bcast(&value, 1, MPI_INT, worldSize(), comm), MPI_ERR_ROOT));
    EXPECT_TRUE(takes(comm));
  });
}

}  // namespace
}  // namespace allfold::test
