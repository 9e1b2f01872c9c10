// MPI_MAXLOC, MPI_MINLOC and the program's own operations.
#include <cfenv>
#include <cmath>
#include <cstring>

#include "preload/harness.h"

namespace allfold::test {
namespace {

template <typename Value, typename Index>
void checkLocations(MPI_Comm comm, MPI_Datatype datatype, int count) {
  struct Element {
    Value value;
    Index index;
  };
  const auto of = [](int rank, int place) {
    return Element{static_cast<Value>((place * 7 + rank * (place % 5)) % 4 - 2),
                   static_cast<Index>((rank * 3 + place) % 7)};
  };
  // The gaps of the output must keep this.
  constexpr int kFilling = 0x5a;
  const auto fill = [&](auto element) {
    Bytes bytes(static_cast<size_t>(count) * sizeof(Element), std::byte{kFilling});
    for (int place = 0; place < count; ++place) {
      std::byte* at = &bytes[static_cast<size_t>(place) * sizeof(Element)];
      const Element wanted = element(place);
      std::memcpy(at, &wanted.value, sizeof(Value));
      std::memcpy(at + offsetof(Element, index), &wanted.index, sizeof(Index));
    }
    return bytes;
  };
  std::vector<Element> in(static_cast<size_t>(count));
  std::ranges::generate(in, [&, place = 0]() mutable { return of(worldRank(), place++); });
  for (const int sign : {1, -1}) {
    const Bytes expected = fill([&](int place) {
      const auto key = [&](Element e) {
        return std::pair(-sign * static_cast<int>(e.value), e.index);
      };
      Element best = of(0, place);
      for (int rank = 1; rank < worldSize(); ++rank) {
        best = key(of(rank, place)) < key(best) ? of(rank, place) : best;
      }
      return best;
    });
    MPI_Op op = sign > 0 ? MPI_MAXLOC : MPI_MINLOC;
    const int before = passedOn;
    Bytes all(expected.size(), std::byte{kFilling});
    Bytes atRoot = all;
    Bytes later = all;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Allreduce(in.data(), all.data(), count, datatype, op, comm);
    MPI_Reduce(in.data(), atRoot.data(), count, datatype, op, 1, comm);
    MPI_Iallreduce(in.data(), later.data(), count, datatype, op, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_TRUE(all == expected && later == expected && (worldRank() != 1 || atRoot == expected))
        << count << " of " << sizeof(Value) << " + " << sizeof(Index) << " bytes";
    EXPECT_EQ(passedOn, before);
  }
}

TEST(Locations, TiesGoToTheLowerIndex) {
  for (const int count : {1, 37, 6001}) {
    onADuplicate([&](MPI_Comm comm) {
      checkLocations<double, int>(comm, MPI_DOUBLE_INT, count);
      checkLocations<float, int>(comm, MPI_FLOAT_INT, count);
      checkLocations<long, int>(comm, MPI_LONG_INT, count);
      checkLocations<short, int>(comm, MPI_SHORT_INT, count);
      checkLocations<int, int>(comm, MPI_2INT, count);
      checkLocations<int, int>(comm, MPI_2INTEGER, count);
      checkLocations<float, float>(comm, MPI_2REAL, count);
      checkLocations<double, double>(comm, MPI_2DOUBLE_PRECISION, count);
    });
  }
}

TEST(Locations, ANanWins) {
  onADuplicate([](MPI_Comm comm) {
    for (MPI_Op op : {MPI_MAXLOC, MPI_MINLOC}) {
      struct {
        double value;
        int index;
      } element{worldRank() == 1 ? std::nan("") : 1.0, worldRank()};
      MPI_Allreduce(MPI_IN_PLACE, &element, 1, MPI_DOUBLE_INT, op, comm);
      EXPECT_TRUE(std::isnan(element.value));
      EXPECT_EQ(element.index, 1);
    }
  });
}

/// x -> scale * x + shift. Composing them does not commute.
struct Affine {
  unsigned scale;
  unsigned shift;

  static Affine of(int rank, int place) {
    return {static_cast<unsigned>(2 * (rank + place) + 3),
            static_cast<unsigned>(rank * rank + place)};
  }
  Affine after(Affine first) const { return {scale * first.scale, scale * first.shift + shift}; }
};

/// The two fields lie first and last in the datatype's extent.
// NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
void compose(void* in, void* inOut, int* count, MPI_Datatype* datatype) {
  MPI_Aint start = 0;
  MPI_Aint extent = 0;
  MPI_Type_get_extent(*datatype, &start, &extent);
  const auto words = extent / 4;
  for (int i = 0; i < *count; ++i) {
    const unsigned* a = static_cast<unsigned*>(in) + i * words;
    unsigned* b = static_cast<unsigned*>(inOut) + i * words;
    const Affine both = Affine{a[0], a[words - 1]}.after({b[0], b[words - 1]});
    b[0] = both.scale;
    b[words - 1] = both.shift;
  }
}

template <typename Element>
std::vector<unsigned> laidOut(int first, int count, int words, Element element) {
  std::vector<unsigned> memory;
  for (int place = first; place < first + count; ++place) {
    memory.push_back(element(place).scale);
    memory.resize(memory.size() + static_cast<size_t>(words) - 2, 77);
    memory.push_back(element(place).shift);
  }
  return memory;
}

/// Returns how many calls were passed on.
int checkCompositions(MPI_Comm comm, MPI_Op op, int block, int words) {
  const DerivedType type(MPI_Type_vector, 2, 1, words - 1, MPI_UNSIGNED);
  const int count = block * worldSize();
  const auto whole = [](int place) {
    Affine result = Affine::of(0, place);
    for (int rank = 1; rank < worldSize(); ++rank) {
      result = result.after(Affine::of(rank, place));
    }
    return result;
  };
  const auto in =
      laidOut(0, count, words, [](int place) { return Affine::of(worldRank(), place); });
  const int before = passedOn;
  auto data = in;
  MPI_Allreduce(MPI_IN_PLACE, data.data(), count, type, op, comm);
  EXPECT_TRUE(data == laidOut(0, count, words, whole)) << block;
  data.assign(data.size(), 77);
  MPI_Reduce(in.data(), data.data(), count, type, op, 1, comm);
  EXPECT_TRUE(worldRank() != 1 || data == laidOut(0, count, words, whole)) << block;
  data.assign(in.size() / static_cast<size_t>(worldSize()), 77);
  MPI_Reduce_scatter_block(in.data(), data.data(), block, type, op, comm);
  EXPECT_TRUE(data == laidOut(block * worldRank(), block, words, whole)) << block;
  return passedOn - before;
}

TEST(UserOperations, KeepTheRankOrderWhateverTheLayout) {
  const UserOperation op(compose, false);
  for (const int block : {1, 50, 40'000}) {
    checkCompositions(Duplicate(), op, block, 2);
    const int dense = checkCompositions(MPI_COMM_WORLD, op, block, 2);
    const int mixed = checkCompositions(MPI_COMM_WORLD, op, block, worldRank() == 1 ? 3 : 2);
    if (onOneHost()) {
      EXPECT_EQ(dense, 0);
      EXPECT_EQ(mixed, block > 50 ? 3 : 0);
    }
  }
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
void addFloats(void* in, void* inOut, int* count, MPI_Datatype* /*datatype*/) {
  for (int i = 0; i < *count; ++i) {
    static_cast<float*>(inOut)[i] += static_cast<float*>(in)[i];
  }
}

TEST(UserOperations, ThatCommuteRunInTheOneOrderWhenTaken) {
  const UserOperation op(addFloats, true);
  for (const int count : {5, 16, 1025, 200'000}) {
    const auto inputs = inputsOf(DataType::float32, static_cast<size_t>(count));
    Bytes data = own(inputs);
    const int before = passedOn;
    MPI_Allreduce(MPI_IN_PLACE, data.data(), count, MPI_FLOAT, op, Duplicate());
    EXPECT_TRUE(passedOn != before ||
                sameValues(DataType::float32, data.data(),
                           expectedFold({DataType::float32, Op::sum}, inputs)));
    EXPECT_TRUE(passedOn == before || !onOneHost());
  }
}

// Libraries have such functions, and Open MPI gives them a copy to write to.
// NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
void maxBySwapping(void* in, void* inOut, int* count, MPI_Datatype* /*datatype*/) {
  for (int i = 0; i < *count; ++i) {
    if (static_cast<int*>(in)[i] > static_cast<int*>(inOut)[i]) {
      std::swap(static_cast<int*>(in)[i], static_cast<int*>(inOut)[i]);
    }
  }
}

TEST(UserOperations, MayWriteToBothOperands) {
  const UserOperation op(maxBySwapping, true);
  for (const int count : {7, 3000, 200'000}) {
    std::vector<int> original(static_cast<size_t>(count));
    std::ranges::generate(original,
                          [place = worldRank()]() mutable { return place++ % worldSize(); });
    onADuplicate([&](MPI_Comm comm) {
      for (int call = 0; call < 4; ++call) {
        std::vector<int> in = original;
        std::vector<int> out(in.size());
        const int before = passedOn;
        MPI_Allreduce(in.data(), out.data(), count, MPI_INT, op, comm);
        if (passedOn == before) {
          EXPECT_EQ(std::ranges::count(out, worldSize() - 1), count);
          EXPECT_TRUE(in == original) << count;
        }
      }
    });
  }
}

TEST(UserOperations, HaveTheProgramsRounding) {
  const UserOperation op(addFloats, true);
  for (const int count : {5, 4097, 200'000}) {
    onADuplicate([&](MPI_Comm comm) {
      std::vector<float> data(static_cast<size_t>(count), worldRank() == 0 ? 1 : 0x1p-60F);
      std::fesetround(FE_UPWARD);
      MPI_Allreduce(MPI_IN_PLACE, data.data(), count, MPI_FLOAT, op, comm);
      std::fesetround(FE_TONEAREST);
      EXPECT_GT(std::ranges::min(data), 1) << count;
    });
  }
}

TEST(Logicals, AnyValueButZeroIsTrue) {
  for (const int count : {1, 50'000}) {
    onADuplicate([&](MPI_Comm comm) {
      for (const auto& [op, expected] : {std::pair(MPI_LAND, true), std::pair(MPI_LOR, true),
                                         std::pair(MPI_LXOR, worldSize() % 2 == 1)}) {
        std::vector<MPI_Fint> flags(static_cast<size_t>(count), 1 << worldRank());
        MPI_Allreduce(MPI_IN_PLACE, flags.data(), count, MPI_LOGICAL, op, comm);
        EXPECT_EQ(flags.back() != 0, expected);
      }
    });
  }
}

}  // namespace
}  // namespace allfold::test
