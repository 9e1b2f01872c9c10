// The Gloo plugin, the drop-in, and what is particular to Gloo's transport.
#include <allfold/gloo.h>

#include <gloo/allreduce_bcube.h>
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/math.h>
#include <gloo/reduce.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cfenv>
#include <thread>

#include "ranks/allocation_trials.h"
#include "ranks/gloo_world.h"
#include "support/reducers.h"

namespace {
std::atomic<bool> smallSockets{false};
std::atomic<int> shrunkSockets{0};
std::atomic<bool> strangeSockets{false};
}  // namespace

// Stands in for a Gloo whose pairs have something else where allfold expects their socket.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int getsockopt(int socket, int level, int name, void* value,
                          socklen_t* length) noexcept {
  const bool fails = strangeSockets && level == IPPROTO_TCP && name == TCP_NODELAY;
  return static_cast<int>(syscall(SYS_getsockopt, fails ? -1 : socket, level, name, value, length));
}

// Stands in for a machine whose net.core.wmem_max and rmem_max are tiny.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int setsockopt(int socket, int level, int name, const void* value,
                          socklen_t length) noexcept {
  constexpr int kBytes = 4096;
  if (level == SOL_SOCKET && name == SO_SNDBUF && *static_cast<const int*>(value) < 65536) {
    ++shrunkSockets;
  }
  if (smallSockets && level == SOL_SOCKET && name == SO_SNDBUF) {
    syscall(SYS_setsockopt, socket, level, SO_RCVBUF, &kBytes, sizeof(kBytes));
    value = &kBytes;
  }
  return static_cast<int>(syscall(SYS_setsockopt, socket, level, name, value, length));
}

namespace allfold::test {
namespace {

using namespace std::chrono_literals;

constexpr size_t kCount = 3001;

// Small whole numbers, whose sum is exact in any order.
template <typename T>
std::vector<T> valuesOf(int first, int end) {
  std::vector<T> values(kCount);
  for (size_t i = 0; i < kCount; ++i) {
    const auto term = static_cast<int>(i % 13);
    const int total = term * (end - first) + (first + end - 1) * (end - first) / 2;
    const auto value = static_cast<float>(total);
    if constexpr (std::is_same_v<T, ::gloo::float16>) {
      values[i].x = float16(value).bits;
    } else {
      values[i] = static_cast<T>(value);
    }
  }
  return values;
}

template <typename T>
std::vector<T> ownValues() {
  return valuesOf<T>(worldRank(), worldRank() + 1);
}

template <typename T>
bool same(const std::vector<T>& a, const std::vector<T>& b) {
  return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
}

template <typename T>
class GlooPlugin : public testing::Test {
 protected:
  static inline std::shared_ptr<::gloo::Context> context;
  static void SetUpTestSuite() { context = connectContext(); }
  static void TearDownTestSuite() {
    fromGloo(context).barrier();  // Gloo's receives fail if the peer has closed.
    context.reset();
  }

  template <template <typename> class Algorithm>
  static void checkClass() {
    std::vector<T> values = ownValues<T>();
    Algorithm<T> algorithm(context, {values.data()}, kCount, glooFunction<T, Op::sum>());
    algorithm.run();
    EXPECT_TRUE(same(values, valuesOf<T>(0, worldSize())));
    fromGloo(context).barrier();  // The peers' last messages need the algorithm's buffers.
  }
};
using GlooTypes = testing::Types<::gloo::float16, bfloat16, float, int64_t>;
TYPED_TEST_SUITE(GlooPlugin, GlooTypes, );

TYPED_TEST(GlooPlugin, InAllreduce) {
  using T = TypeParam;
  for (const auto& [reduce, expected] : {std::pair{&sum<T>, valuesOf<T>(0, worldSize())},
                                         {&max<T>, valuesOf<T>(worldSize() - 1, worldSize())},
                                         {&min<T>, valuesOf<T>(0, 1)}}) {
    std::vector<T> values = ownValues<T>();
    ::gloo::AllreduceOptions options(this->context);
    options.setOutput(values.data(), kCount);
    options.setReduceFunction(reduce);
    ::gloo::allreduce(options);
    EXPECT_TRUE(same(values, expected));
  }
}

TYPED_TEST(GlooPlugin, InReduce) {
  using T = TypeParam;
  std::vector<T> values = ownValues<T>();
  ::gloo::ReduceOptions options(this->context);
  options.setOutput(values.data(), kCount);
  options.setRoot(0);
  options.setReduceFunction(sum<T>);
  ::gloo::reduce(options);
  EXPECT_TRUE(worldRank() != 0 || same(values, valuesOf<T>(0, worldSize())));
}

TYPED_TEST(GlooPlugin, InRing) {
  this->template checkClass<::gloo::AllreduceRing>();
}
TYPED_TEST(GlooPlugin, InChunkedRing) {
  this->template checkClass<::gloo::AllreduceRingChunked>();
}
TYPED_TEST(GlooPlugin, InHalvingDoubling) {
  this->template checkClass<::gloo::AllreduceHalvingDoubling>();
}
TYPED_TEST(GlooPlugin, InBcube) {
  if (!std::has_single_bit(static_cast<unsigned>(worldSize()))) {
    GTEST_SKIP() << "Gloo's bcube needs a power of its base";
  }
  this->template checkClass<::gloo::AllreduceBcube>();
}

TEST(GlooCustom, OneRegistrationWorksInBothStyles) {
  const auto context = connectContext();
  const Reduction add = registerReducer<float>("stateless add", Commutes::yes, std::plus<>());
  std::vector<float> values = ownValues<float>();
  ::gloo::AllreduceOptions options(context);
  options.setOutput(values.data(), kCount);
  options.setReduceFunction(glooReduceFunction(add));
  ::gloo::allreduce(options);
  EXPECT_EQ(values, valuesOf<float>(0, worldSize()));
  values = ownValues<float>();
  ::gloo::AllreduceRing<float> ring(context, {values.data()}, kCount, glooFunction<float>(add));
  ring.run();
  EXPECT_EQ(values, valuesOf<float>(0, worldSize()));
  EXPECT_TRUE(refuses({"this type"}, [&] { glooFunction<int>(add); }));
  fromGloo(context).barrier();
}

TEST(GlooCustom, RefusesWhatGlooCannotRun) {
  const Reduction stateful =
      registerReducer<int>("stateful add", Commutes::yes,
                           [zero = worldRank() / 100](int a, int b) { return a + b + zero; });
  EXPECT_NO_THROW(glooReduceFunction(stateful));
  EXPECT_TRUE(refuses({"stateful add", "state"}, [&] { glooFunction<int>(stateful); }));
  EXPECT_TRUE(refuses({"commute"}, [] { glooReduceFunction(appendTrails()); }));
  EXPECT_TRUE(refuses({"commute"}, [] { glooFunction<Trail>(appendTrails()); }));
  EXPECT_TRUE(refuses({"Communicator"}, [] { glooReduceFunction(wideMean()); }));
  EXPECT_TRUE(refuses({"avg", "Communicator"}, glooFunction<float, Op::avg>));
}

TEST(GlooDropIn, HasTheOneOrderWithTheProgramsFunction) {
  const auto context = connectContext();
  for (const auto& [name, placement] : placements()) {
    Communicator comm = fromGloo(context, placement);
    for (const size_t count : {0, 5, 300'001}) {
      const auto inputs = inputsOf(DataType::float32, count);
      Bytes data = own(inputs);
      ::gloo::AllreduceOptions options(context);
      options.setOutput(reinterpret_cast<float*>(data.data()), count);
      options.setReduceFunction([](void* out, const void* a, const void* b, size_t n) {
        ::gloo::sum<float>(out, a, b, n);
      });
      allreduce(comm, options);
      EXPECT_TRUE(sameValues(DataType::float32, data.data(),
                             expectedFold({DataType::float32, Op::sum}, inputs)))
          << name;
    }
  }
}

TEST(GlooDropIn, TheProgramsFunctionHasTheProgramsRounding) {
  ALLFOLD_NEED_RANKS(2);
  const auto context = connectContext();
  Communicator comm = fromGloo(context);
  for (const size_t count : {5, 300'001}) {
    std::vector<double> data(count, worldRank() == 0 ? 1 : 0x1p-60);
    ::gloo::AllreduceOptions options(context);
    options.setOutput(data.data(), count);
    options.setReduceFunction([](void* out, const void* a, const void* b, size_t n) {
      ::gloo::sum<double>(out, a, b, n);
    });
    std::fesetround(FE_UPWARD);
    allreduce(comm, options);
    std::fesetround(FE_TONEAREST);
    EXPECT_GT(std::ranges::min(data), 1);
  }
}

TEST(GlooDropIn, TakesSeveralInputsAndOutputs) {
  const auto context = connectContext();
  Communicator comm = fromGloo(context);
  const int first = 3 * worldRank();
  for (const bool inPlace : {false, true}) {
    std::array in{valuesOf<int>(first, first + 1), valuesOf<int>(first + 1, first + 2),
                  valuesOf<int>(first + 2, first + 3)};
    auto out = in;
    ::gloo::AllreduceOptions options(context);
    if (!inPlace) {
      options.setInputs(std::vector{in[0].data(), in[1].data(), in[2].data()}, kCount);
    }
    options.setOutputs(std::vector{out[0].data(), out[1].data(), out[2].data()}, kCount);
    options.setReduceFunction(sum<int>);
    allreduce(comm, options);
    EXPECT_EQ(std::ranges::count(out, valuesOf<int>(0, 3 * worldSize())), 3);
  }
}

// The function is right only if it sees the whole buffer, with the lower ranks on its left.
TEST(GlooDropIn, TakesAReducerOfWholeBuffers) {
  static const Reduction addLast = registerBufferReducer<int>(
      "add the last", Commutes::no, [](std::span<int> left, std::span<const int> right) {
        std::ranges::for_each(left, [&](int& value) { value += right.back(); });
      });
  const auto context = connectContext();
  Communicator comm = fromGloo(context);
  std::vector<int> first(300'000, worldRank() == 0 ? 5 : 0);
  std::vector<int> second(first.size());
  second.back() = 1;
  ::gloo::AllreduceOptions options(context);
  options.setOutputs(std::vector{first.data(), second.data()}, first.size());
  options.setReduceFunction(glooReduceFunction(addLast));
  allreduce(comm, options);
  EXPECT_TRUE(first == second && first == std::vector(first.size(), 5 + worldSize()));
  EXPECT_TRUE(refuses({"whole buffers"}, [&] {
    glooReduceFunction(addLast)(first.data(), first.data(), second.data(), 1);
  }));
}

TEST(GlooDropIn, RefusesOnEveryRankAndWritesNothing) {
  ALLFOLD_NEED_RANKS(2);
  const auto context = connectContext();
  Communicator comm = fromGloo(context);
  for (const size_t count : {2, 300'000}) {
    std::vector<int> values(2 * count, 1);
    ::gloo::AllreduceOptions options(context);
    options.setOutputs(std::vector{values.data(), &values[count]}, worldRank() == 0 ? 1 : count);
    if (worldRank() != 1) {
      options.setReduceFunction(sum<int>);
    }
    EXPECT_TRUE(refuses({"rank 1", "reduce function"}, [&] { allreduce(comm, options); }));
    options.setReduceFunction(sum<int>);
    EXPECT_TRUE(fails(ErrorCode::mismatch, {"count"}, [&] { allreduce(comm, options); }));
    EXPECT_TRUE(values == std::vector<int>(2 * count, 1));
  }
}

TEST(GlooDropIn, AnExceptionInOneRanksOwnFoldIsAnErrorOnAll) {
  const auto context = connectContext();
  Communicator comm = fromGloo(context);
  std::array values{worldRank() == 0 ? kPoison : 1, 1};
  ::gloo::AllreduceOptions options(context);
  options.setOutputs(std::vector{values.data(), &values[1]}, 1);
  options.setReduceFunction(glooReduceFunction(throwsOnPoison()));
  EXPECT_TRUE(refuses({"rank 0", "poisoned"}, [&] { allreduce(comm, options); }));
  EXPECT_TRUE(works(comm));
}

TEST(GlooDropIn, TheCallsTimeoutHoldsAndCanBeGloosException) {
  ALLFOLD_NEED_RANKS(2);
  const auto context = connectContext();
  Communicator observer = fromGloo(context);
  for (const bool sharedMemory : {true, false}) {
    Communicator comm = fromGloo(context, {.sharedMemory = sharedMemory});
    int value = 1;
    ::gloo::AllreduceOptions options(context);
    options.setOutput(&value, 1);
    options.setReduceFunction(sum<int>);
    options.setTimeout(10ms);
    observer.barrier();
    if (worldRank() == 0) {
      EXPECT_TRUE(fails(ErrorCode::timeout, {}, [&] { allreduce(comm, options); }));
      EXPECT_THROW(withGlooExceptions([&] { allreduce(comm, options); }), ::gloo::IoException);
    }
    observer.barrier();
  }
  EXPECT_THROW(withGlooExceptions([&] { observer.broadcast<int>(nullptr, 1, 0); }),
               ::gloo::EnforceNotMet);
  EXPECT_EQ(withGlooExceptions([&] { return observer.size(); }), worldSize());
}

TEST(GlooDropIn, TheCallsTimeoutEndsWithTheCall) {
  if (worldSize() != 2) {
    GTEST_SKIP() << "it is slow, and two ranks show it";
  }
  const auto context = connectContext();
  Communicator comm = fromGloo(context);
  int value = 1;
  ::gloo::AllreduceOptions options(context);
  options.setOutput(&value, 1);
  options.setReduceFunction(sum<int>);
  options.setTimeout(1s);
  comm.barrier();
  allreduce(comm, options);
  std::this_thread::sleep_for(worldRank() == 1 ? 1200ms : 0ms);
  EXPECT_TRUE(works(comm));
}

TEST(Allocations, GlooDropIn) {
  const auto context = connectContext();
  std::array<int, 2> values{};
  ::gloo::AllreduceOptions options(context);
  options.setOutputs(std::vector{values.data(), &values[1]}, 1);
  options.setReduceFunction(sum<int>);
  for (const bool sharedMemory : {true, false}) {
    failEachAllocation({.sharedMemory = sharedMemory}, [&](Communicator& comm, int value) {
      values.fill(value);
      allreduce(comm, options);
      return values[1] == 2 * value * comm.size();
    });
  }
}

TEST(GlooTransport, LeavesTheCallersContextAndOtherThreadsAlone) {
  const auto context = connectContext();
  const auto timeout = context->getTimeout();
  shrunkSockets = 0;
  Communicator a =
      fromGloo(context, {.sharedMemory = false, .timeout = 99s, .glooSyncPairs = true});
  EXPECT_EQ(shrunkSockets, 0);
  Communicator b = fromGloo(context);
  EXPECT_EQ(context->getTimeout(), timeout);
  const auto repeat = [](Communicator* comm) {
    for (int i = 0; i < 20; ++i) {
      EXPECT_TRUE(allreduces(*comm, {DataType::float32, Op::sum}, 20'000, true));
    }
  };
  const std::jthread first(repeat, &a);
  const std::jthread second(repeat, &b);
  for (int i = 0; i < 5; ++i) {
    std::vector<float> values = ownValues<float>();
    ::gloo::AllreduceOptions options(context);
    options.setOutput(values.data(), kCount);
    options.setReduceFunction(sum<float>);
    ::gloo::allreduce(options);
    EXPECT_EQ(values, valuesOf<float>(0, worldSize()));
  }
}

TEST(GlooTransport, DoesWithoutMembersThatFailTheirCheckOnAnyRank) {
  ALLFOLD_NEED_RANKS(2);
  strangeSockets = worldRank() == 1;
  Communicator comm = connect({.sharedMemory = false, .glooSyncPairs = true});
  strangeSockets = false;
  EXPECT_NE(comm.describe().find("bound buffers"), std::string::npos);
  EXPECT_TRUE(allreduces(comm, {DataType::float32, Op::sum}, 40'000, true));
}

TEST(GlooTransport, WorksWithSmallSocketBuffers) {
  ALLFOLD_NEED_RANKS(2);
  smallSockets = true;
  for (const bool sync : {true, false}) {
    Communicator comm = connect({.sharedMemory = false, .glooSyncPairs = sync});
    EXPECT_NE(comm.describe().find(sync ? "sync pairs" : "bound buffers"), std::string::npos);
    for (const size_t count : {1, 6000, 40'000}) {
      EXPECT_TRUE(allreduces(comm, {DataType::float32, Op::sum}, count, true));
    }
  }
  smallSockets = false;
}

}  // namespace
}  // namespace allfold::test
