// What the preload does not take reaches MPI unchanged, on every rank.
#include <dlfcn.h>

#include "preload/harness.h"

namespace allfold::test {
namespace {

int classOf(int status) {
  int errorClass = MPI_SUCCESS;
  MPI_Error_class(status, &errorClass);
  return errorClass;
}

/// Whether both collectives are passed on, and end as they do without the preload.
template <typename T>
testing::AssertionResult passesOn(MPI_Comm comm, T value, int count, MPI_Datatype datatype,
                                  MPI_Op op) {
  const std::vector<T> in(static_cast<size_t>(4 * worldSize()), value);
  for (const auto& [preloaded, plain] :
       {std::pair(&MPI_Allreduce, ALLFOLD_PLAIN(Allreduce)),
        std::pair(&MPI_Reduce_scatter_block, ALLFOLD_PLAIN(Reduce_scatter_block))}) {
    std::vector<T> out(in.size());
    std::vector<T> expected(in.size());
    const int wanted = plain(in.data(), expected.data(), count, datatype, op, comm);
    const int before = passedOn;
    const int status = preloaded(in.data(), out.data(), count, datatype, op, comm);
    if (passedOn != before + 1 || classOf(status) != classOf(wanted) || out != expected) {
      return testing::AssertionFailure() << "passed on " << passedOn - before << " times, status "
                                         << status << " for " << wanted;
    }
  }
  return testing::AssertionSuccess();
}

TEST(Routes, OtherTypesAndOperations) {
  const DerivedType twoInts(MPI_Type_contiguous, 2, MPI_INT);
  const int rank = worldRank();
  onADuplicate([&](MPI_Comm comm) {
    EXPECT_TRUE(passesOn(comm, rank + 0.5L, 2, MPI_LONG_DOUBLE, MPI_SUM));
    EXPECT_TRUE(passesOn(comm, rank, 2, twoInts, MPI_SUM));
    EXPECT_TRUE(passesOn(comm, 'a', 2, MPI_CHAR, MPI_MAX));
    EXPECT_TRUE(takes(comm));
  });
}

TEST(Routes, BadArgumentsGetMpisOwnErrors) {
  onADuplicate([&](MPI_Comm comm) {
    EXPECT_TRUE(passesOn(comm, 1.5F, 2, MPI_FLOAT, MPI_BXOR));
    EXPECT_TRUE(passesOn(comm, 1.5F, 2, MPI_C_FLOAT_COMPLEX, MPI_MAX));
    EXPECT_TRUE(passesOn(comm, 1, 2, MPI_INT, MPI_OP_NULL));
#ifndef MPICH_VERSION  // MPICH 5 crashes on these two, with or without the preload.
    EXPECT_TRUE(passesOn(comm, 1, -1, MPI_INT, MPI_SUM));
    EXPECT_TRUE(passesOn(comm, 1, 2, MPI_DATATYPE_NULL, MPI_SUM));
#endif
    EXPECT_TRUE(takes(comm));
  });
}

// Open MPI raises these on MPI_COMM_WORLD, and MPI 4 has MPI_COMM_SELF for the last.
TEST(Routes, BadBuffersAndCommunicatorsGetMpisOwnErrors) {
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  std::array data{1, 2};
  onADuplicate([&](MPI_Comm comm) {
    for (void* out : {static_cast<void*>(data.data()), MPI_IN_PLACE}) {
      EXPECT_TRUE(
          isError(MPI_Allreduce(data.data(), out, 2, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER));
    }
  });
  EXPECT_TRUE(isError(MPI_Allreduce(MPI_IN_PLACE, data.data(), 2, MPI_INT, MPI_SUM, MPI_COMM_NULL),
                      MPI_ERR_COMM));
  MPI_Comm none = MPI_COMM_NULL;
  EXPECT_TRUE(isError(MPI_Comm_free(&none), MPI_ERR_COMM));
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
}

TEST(Routes, IntercommunicatorsAndSingleRanks) {
  const int side = worldRank() % 2;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, side, 0, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - side, 0, &inter);
  const int before = passedOn;
  const int one = 1;
  int others = 0;
  MPI_Allreduce(&one, &others, 1, MPI_INT, MPI_SUM, inter);
  EXPECT_EQ(others, worldSize() - ranksIn(half));
  EXPECT_EQ(passedOn, before + 1);
  EXPECT_TRUE(passesOn(MPI_COMM_SELF, 7, 2, MPI_INT, MPI_SUM));
  MPI_Comm_free(&inter);
  MPI_Comm_free(&half);
}

// MPI gives the second the first one's handle.
TEST(Routes, AHandleMayChangeRoute) {
  for (const auto release : {MPI_Comm_free, ALLFOLD_PLAIN(Comm_free)}) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, worldRank(), 0, &comm);
    EXPECT_TRUE(passesOn(comm, 7, 2, MPI_INT, MPI_SUM));
    release(&comm);
    EXPECT_TRUE(takes(Duplicate()));
  }
}

// LATE_LIBRARY stands in for a GPU's runtime, whose memory MPI can read.
TEST(ApartDevice, OneRanksGpuPointerSendsAllToMpi) {
  EXPECT_TRUE(takes(MPI_COMM_WORLD));
  void* library = dlopen(std::getenv("LATE_LIBRARY"), RTLD_NOW);
  auto* device = static_cast<int*>(dlsym(library, "fakeDeviceMemory"));
  ASSERT_NE(device, nullptr);
  onADuplicate([&](MPI_Comm comm) {
    for (const auto function : {MPI_Allreduce, MPI_Reduce_scatter_block}) {
      for (const bool asInput : {true, false}) {
        std::vector<int> hostIn(static_cast<size_t>(worldSize()));
        int hostOut = 0;
        int* in = worldRank() == 1 && asInput ? device : hostIn.data();
        int* out = worldRank() == 1 && !asInput ? device : &hostOut;
        std::fill_n(in, worldSize(), 2);
        *out = -1;
        const int before = passedOn;
        EXPECT_EQ(function(in, out, 1, MPI_INT, MPI_SUM, comm), MPI_SUCCESS);
        EXPECT_EQ(passedOn, before + 1);
        EXPECT_EQ(*out, 2 * worldSize());
      }
    }
    EXPECT_TRUE(takes(comm));
  });
}

TEST(ApartDevice, OneRanksGpuPointerInOtherCalls) {
  void* library = dlopen(std::getenv("LATE_LIBRARY"), RTLD_NOW);
  auto* device = static_cast<int*>(dlsym(library, "fakeDeviceMemory"));
  ASSERT_NE(device, nullptr);
  onADuplicate([&](MPI_Comm comm) {
    int host = 0;
    int* data = worldRank() == 1 ? device : &host;
    for (const int root : {0, 1}) {
      *data = worldRank() + 1;
      MPI_Bcast(data, 1, MPI_INT, root, comm);
      EXPECT_EQ(*data, root + 1);
      MPI_Reduce(worldRank() == root ? MPI_IN_PLACE : data, data, 1, MPI_INT, MPI_SUM, root, comm);
      EXPECT_EQ(*data, (root + 1) * (worldRank() == root ? worldSize() : 1));
    }
    MPI_Request request = MPI_REQUEST_NULL;
    *data = 2;
    MPI_Iallreduce(MPI_IN_PLACE, data, 1, MPI_INT, MPI_SUM, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_EQ(*data, 2 * worldSize());
  });
}

// The standard forbids this, but an MPI that allows it must get the call from all ranks or none.
// It is empty, so that an MPI that refuses it on the one rank keeps no other waiting.
TEST(Routes, ADerivedTypeOnOneRankIsPassedOnByAll) {
#ifdef MPICH_VERSION
  GTEST_SKIP() << "MPICH 5 refuses it on the one rank, and the others wait even in an empty call";
#endif
  MPI_Datatype twoInts = MPI_DATATYPE_NULL;
  MPI_Type_contiguous(2, MPI_INT, &twoInts);
  MPI_Type_commit(&twoInts);
  onADuplicate([&](MPI_Comm comm) {
    const int before = passedOn;
    MPI_Allreduce(nullptr, nullptr, 0, worldRank() == 1 ? twoInts : MPI_INT, MPI_SUM, comm);
    EXPECT_EQ(passedOn, before + 1);
    EXPECT_TRUE(takes(comm));
  });
  MPI_Type_free(&twoInts);
}

}  // namespace
}  // namespace allfold::test
