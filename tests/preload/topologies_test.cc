// The rest of MPI under the preload: topologies, memory, and files, which call collectives
// themselves.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>

#include "preload/harness.h"

namespace allfold::test {
namespace {

void expectSums(MPI_Comm comm) {
  for (int call = 0; call < 8; ++call) {
    std::vector<int> ones(size_t{2} << 20, 1);
    MPI_Allreduce(MPI_IN_PLACE, ones.data(), static_cast<int>(ones.size()), MPI_INT, MPI_SUM, comm);
    EXPECT_EQ(std::ranges::count(ones, worldSize()), std::ssize(ones));
  }
  MPI_Comm_free(&comm);
}

bool isInSharedMemory(const void* data) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const auto address = reinterpret_cast<uintptr_t>(data);
    if (std::stoull(line, nullptr, 16) <= address &&
        address < std::stoull(line.substr(line.find('-') + 1), nullptr, 16)) {
      return line.find("memfd:allfold") != std::string::npos;
    }
  }
  return false;
}

// Each rank has more neighbours than there are ranks.
TEST(Topologies, AGridInThreeDimensions) {
  const std::array sizes{worldSize(), 1, 1};
  const std::array periodic{1, 1, 1};
  MPI_Comm grid = MPI_COMM_NULL;
  MPI_Cart_create(MPI_COMM_WORLD, 3, sizes.data(), periodic.data(), 0, &grid);
  expectSums(grid);
}

TEST(Topologies, AGraphWithManyEdges) {
  const std::vector sources(20, (worldRank() + 1) % worldSize());
  const std::vector targets(20, (worldRank() + worldSize() - 1) % worldSize());
  const std::vector weights(20, 1);
  MPI_Comm graph = MPI_COMM_NULL;
  MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 20, sources.data(), weights.data(), 20,
                                 targets.data(), weights.data(), MPI_INFO_NULL, 0, &graph);
  expectSums(graph);
}

TEST(AllocatedMemory, ServesCollectivesAndMessages) {
  for (const int count : {10, 1 << 18}) {
    int* values = nullptr;
    EXPECT_EQ(
        MPI_Alloc_mem(count * MPI_Aint{sizeof(int)}, MPI_INFO_NULL, static_cast<void*>(&values)),
        MPI_SUCCESS);
    EXPECT_TRUE(!onOneHost() || worldSize() == 1 || isInSharedMemory(values) == (count > 10));
    std::fill_n(values, count, 1);
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Sendrecv_replace(values, count, MPI_INT, (worldRank() + 1) % worldSize(), 0, MPI_ANY_SOURCE,
                         0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    EXPECT_EQ(std::count(values, values + count, worldSize()), count);
    EXPECT_EQ(MPI_Free_mem(values), MPI_SUCCESS);
  }
}

TEST(Files, AreWrittenAndReadCollectively) {
  int owner = getpid();
  MPI_Bcast(&owner, 1, MPI_INT, 0, MPI_COMM_WORLD);
  const auto path = std::filesystem::temp_directory_path() / ("allfold-" + std::to_string(owner));
  constexpr int kCount = 50'000;
  // Open MPI calls realloc for each run, which under AddressSanitizer takes minutes with short
  // ones.
  constexpr int kRun = 50;
  constexpr MPI_Aint kRunBytes = kRun * sizeof(int);
  const DerivedType run(MPI_Type_contiguous, kRun, MPI_INT);
  const DerivedType spaced(MPI_Type_create_resized, MPI_Datatype{run}, 0, worldSize() * kRunBytes);
  MPI_File file = MPI_FILE_NULL;
  EXPECT_EQ(MPI_File_open(MPI_COMM_WORLD, path.c_str(),
                          MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL,
                          &file),
            MPI_SUCCESS);
  MPI_File_set_view(file, worldRank() * kRunBytes, MPI_INT, spaced, "native", MPI_INFO_NULL);
  std::vector<int> written(size_t{2} * kCount);
  std::iota(written.begin(), written.end(), worldRank());
  MPI_File_write_all(file, written.data(), kCount, MPI_INT, MPI_STATUS_IGNORE);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_File_iwrite_all(file, &written[kCount], kCount, MPI_INT, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_File_sync(file);
  std::vector<int> read(written.size());
  MPI_File_read_at_all(file, 0, read.data(), 2 * kCount, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_close(&file);
  EXPECT_TRUE(read == written);
}

}  // namespace
}  // namespace allfold::test
