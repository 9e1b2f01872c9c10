#include "preload/harness.h"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <ctime>

namespace allfold::test {
namespace {

bool worksInFinalize = false;

int reduceInFinalize(MPI_Comm /*comm*/, int /*key*/, void* /*value*/, void* /*extra*/) {
  worksInFinalize = takes(MPI_COMM_WORLD);
  return MPI_SUCCESS;
}

}  // namespace

int rankIn(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

int ranksIn(MPI_Comm comm) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return size;
}

int worldRank() {
  return rankIn(MPI_COMM_WORLD);
}

int worldSize() {
  return ranksIn(MPI_COMM_WORLD);
}

bool onOneHost() {
  return std::getenv("SEVERAL_HOSTS") == nullptr;
}

testing::AssertionResult takes(MPI_Comm comm, size_t count) {
  std::vector<Bytes> inputs(static_cast<size_t>(ranksIn(comm)));
  for (size_t rank = 0; rank < inputs.size(); ++rank) {
    inputs[rank] = randomValues(DataType::float32, count, rank);
  }
  Bytes data = inputs[static_cast<size_t>(rankIn(comm))];
  const int before = passedOn;
  if (MPI_Allreduce(MPI_IN_PLACE, data.data(), static_cast<int>(count), MPI_FLOAT, MPI_SUM, comm) !=
      MPI_SUCCESS) {
    return testing::AssertionFailure() << "the call failed";
  }
  if (passedOn != before) {
    return testing::AssertionFailure() << "the call was passed on";
  }
  return sameValues(DataType::float32, data.data(),
                    expectedFold({DataType::float32, Op::sum}, inputs));
}

testing::AssertionResult isError(int status, int errorClass,
                                 std::initializer_list<std::string_view> words) {
  int actualClass = MPI_SUCCESS;
  MPI_Error_class(status, &actualClass);
  std::array<char, MPI_MAX_ERROR_STRING> letters{};
  int length = 0;
  MPI_Error_string(status, letters.data(), &length);
  const std::string_view text = letters.data();
  const auto inText = [&](std::string_view word) { return text.find(word) != std::string::npos; };
  return testing::AssertionResult(actualClass == errorClass && std::ranges::all_of(words, inText))
         << "class " << actualClass << ": " << text;
}

}  // namespace allfold::test

namespace test = allfold::test;

// Each set-up opens one socket with such a name.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int bind(int socket, const sockaddr* address, socklen_t length) noexcept {
  using namespace std::string_view_literals;
  const std::string_view name(reinterpret_cast<const char*>(address), length);
  test::setUps += name.find("\0allfold-"sv) != std::string_view::npos ? 1 : 0;
  return static_cast<int>(syscall(SYS_bind, socket, address, length));
}

// MPI is written in C, so this reaches only allfold.
std::chrono::steady_clock::time_point std::chrono::steady_clock::now() noexcept {
  static std::atomic<int> skipped = 0;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time_point(seconds(time.tv_sec) + nanoseconds(time.tv_nsec) +
                    minutes(skipped = test::timeFlies ? skipped + 1 : 0));
}

// With MPI_THREADS set, it asks for MPI_THREAD_MULTIPLE. Libraries such as PETSc tidy up in an
// attribute of MPI_COMM_SELF, and may reduce there.
int main(int argc, char** argv) {
  int level = std::getenv("MPI_THREADS") != nullptr ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  const char* spoiled = std::getenv("SPOIL_A_SETTING");
  for (const char* variable : {"OMPI_COMM_WORLD_RANK", "PMI_RANK"}) {
    if (const char* rank = std::getenv(variable);
        spoiled != nullptr && rank != nullptr && std::string_view(rank) == "1") {
      setenv("ALLFOLD_MODE", spoiled, 1);
    }
  }
  MPI_Init_thread(&argc, &argv, level, &level);
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, test::reduceInFinalize, &key, nullptr);
  if (spoiled == nullptr) {
    MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  }
  const int status = test::runTests(argc, argv);
  MPI_Finalize();
  return spoiled != nullptr || test::worksInFinalize ? status : 1;
}
