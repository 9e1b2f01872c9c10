// The MPI plugin, and what is particular to MPI's transport.
#include <allfold/gloo_mpi.h>
#include <allfold/mpi.h>

#include <gloo/allreduce.h>

#include <cmath>
#include <thread>

#include "mpi/network.h"
#include "ranks/world.h"
#include "support/reducers.h"

namespace allfold::test {
namespace {

TEST(MpiPlugin, EveryOperationAndTypeInReduceLocal) {
  for (const Pair pair : allPairs()) {
    if (pair.op == Op::avg || pair.op == Op::scaledSum || pair.op == Op::norm2 ||
        pair.op == Op::norm1) {
      EXPECT_TRUE(refuses({name(pair.op), "Communicator"}, [&] { mpiOp(pair.op); }));
      continue;
    }
    const std::vector sources{randomValues(pair.type, 301, 1), randomValues(pair.type, 301, 2)};
    Bytes inOut = sources[1];
    MPI_Reduce_local(sources[0].data(), inOut.data(), 301, mpiDatatype(pair.type), mpiOp(pair.op));
    EXPECT_TRUE(sameValues(pair.type, inOut.data(), expectedFold(pair, sources))) << pair;
  }
}

TEST(MpiPlugin, InAllreduceAndReduce) {
  for (const Pair pair : {Pair{DataType::float16, Op::max}, Pair{DataType::bfloat16, Op::min},
                          Pair{DataType::uint8, Op::sum}, Pair{DataType::int64, Op::product}}) {
    for (const int count : {1, 64, 50'001}) {
      const auto inputs = inputsOf(pair.type, static_cast<size_t>(count));
      const Bytes expected = expectedFold(pair, inputs);
      Bytes data = own(inputs);
      MPI_Allreduce(MPI_IN_PLACE, data.data(), count, mpiDatatype(pair.type), mpiOp(pair.op),
                    MPI_COMM_WORLD);
      EXPECT_TRUE(sameValues(pair.type, data.data(), expected)) << pair;
      Bytes out(data.size());
      MPI_Reduce(own(inputs).data(), out.data(), count, mpiDatatype(pair.type), mpiOp(pair.op), 0,
                 MPI_COMM_WORLD);
      EXPECT_TRUE(worldRank() != 0 || sameValues(pair.type, out.data(), expected)) << pair;
    }
  }
}

TEST(MpiPlugin, CasesThatMpiGetsWrong) {
  const bool first = worldRank() == 0;
  unsigned long large = first ? 1UL << 63 : 1;
  MPI_Allreduce(MPI_IN_PLACE, &large, 1, MPI_UNSIGNED_LONG, mpiOp(Op::max), MPI_COMM_WORLD);
  EXPECT_EQ(large, 1UL << 63);
  float number = first ? NAN : 1;
  MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_FLOAT, mpiOp(Op::max), MPI_COMM_WORLD);
  EXPECT_TRUE(std::isnan(number));
  float16 half(1);
  MPI_Allreduce(MPI_IN_PLACE, &half, 1, mpiDatatype(DataType::float16), mpiOp(Op::sum),
                MPI_COMM_WORLD);
  EXPECT_EQ(float(half), static_cast<float>(worldSize()));
}

int raised = MPI_SUCCESS;

// MPI fixes the signature.
// NOLINTNEXTLINE(readability-non-const-parameter,modernize-avoid-variadic-functions)
void record(MPI_Comm*, int* code, ...) {
  raised = *code;
}

TEST(MpiPlugin, AnotherDatatypeAndAnExceptionReachTheErrorHandler) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(record, &handler);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
  const long double in = 1;
  long double inOut = 2;
  MPI_Reduce_local(&in, &inOut, 1, MPI_LONG_DOUBLE, mpiOp(Op::sum));
  EXPECT_EQ(raised, MPI_ERR_TYPE);
  const int bad = kPoison;
  int other = 1;
  MPI_Reduce_local(&bad, &other, 1, MPI_INT, mpiOp(throwsOnPoison()));
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
  MPI_Errhandler_free(&handler);
  EXPECT_EQ(raised, MPI_ERR_OTHER);
  EXPECT_EQ(inOut, 2);
}

TEST(MpiPlugin, ACustomReducerThatDoesNotCommuteKeepsTheRankOrder) {
  for (const int count : {1, 20'000}) {
    std::vector<Trail> trails(static_cast<size_t>(count), Trail::of(worldRank()));
    MPI_Allreduce(MPI_IN_PLACE, trails.data(), count, mpiDatatype(appendTrails()),
                  mpiOp(appendTrails()), MPI_COMM_WORLD);
    EXPECT_EQ(trails.front().digits, Trail::ofAll(worldSize()).digits);
    EXPECT_EQ(trails.back().digits, Trail::ofAll(worldSize()).digits);
  }
  EXPECT_TRUE(refuses({"load and finish"}, [] { mpiOp(wideMean()); }));
}

TEST(MpiPlugin, ConnectsAGlooContext) {
  ::gloo::transport::tcp::attr where;
  where.iface = std::getenv("EXPECTED_HOSTS") != nullptr ? "eth0" : "";
  where.ai_family = AF_INET;
  const auto context = connectGloo(
      MPI_COMM_WORLD, where.iface.empty() ? nullptr : ::gloo::transport::tcp::CreateDevice(where));
  int value = worldRank();
  ::gloo::AllreduceOptions options(context);
  options.setOutput(&value, 1);
  options.setReduceFunction(sum<int>);
  ::gloo::allreduce(options);
  EXPECT_EQ(value, worldSize() * (worldSize() - 1) / 2);
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST(MpiTransport, LeavesTheCallersMessagesAlone) {
  for (const auto& [name, options] : placements()) {
    int received = -1;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    Communicator comm = connect(options);
    EXPECT_TRUE(works(comm));
    const int sent = 42;
    MPI_Send(&sent, 1, MPI_INT, (comm.rank() + 1) % comm.size(), 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_EQ(received, sent) << name;
  }
}

TEST(MpiTransport, KeepsTheCallersMessagesMovingWhileItWaits) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect();
  std::vector<int> data(1'000'000, comm.rank());
  MPI_Request request = MPI_REQUEST_NULL;
  if (comm.rank() == 0) {
    MPI_Irecv(data.data(), 1'000'000, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
  } else if (comm.rank() == 1) {
    MPI_Ssend(data.data(), 1'000'000, MPI_INT, 0, 0, MPI_COMM_WORLD);
  }
  comm.barrier();
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(data.back(), std::max(comm.rank(), 1));
}

TEST(MpiTransport, KeepsTheCallersMessagesMovingWhileItReceives) {
  ALLFOLD_NEED_RANKS(2);
  Communicator comm = connect();
  std::vector<int> data(1'000'000, comm.rank());
  int value = comm.rank();
  if (comm.rank() == 0) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(data.data(), 1'000'000, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    comm.receive(&value, 1, 1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  } else if (comm.rank() == 1) {
    MPI_Ssend(data.data(), 1'000'000, MPI_INT, 0, 0, MPI_COMM_WORLD);
    comm.send(&value, 1, 0);
  }
  EXPECT_EQ(data.back() + value, 2 * std::max(comm.rank(), 1));
}

// The receiver must not take what the buffer holds by then for the message.
void expectThatASendGivenUpFailsItsReceiver(bool tellsAllRanks, bool isReceivedFirst = false) {
  if (worldSize() < 2) {
    GTEST_SKIP() << "needs two ranks";
  }
  MPI_Comm own = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &own);
  const auto network = detail::makeMpiNetwork(own);
  std::vector<detail::Card> cards;
  for (int rank = 0; rank < worldSize(); ++rank) {
    cards.push_back({1, rank, 1, 0, 0});
  }
  network->prepareForHosts({});
  const auto transport = network->makeTransport(cards, worldRank(), true);
  // Too long to be sent before it is received. Static, since MPI keeps the send.
  static std::array<std::byte, 1 << 20> data;
  const std::array<detail::Message, 1> message{{{1 - worldRank(), data.data(), data.size()}}};
  MPI_Barrier(MPI_COMM_WORLD);
  if (worldRank() == 0) {
    transport->post(message, {});
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (worldRank() == 1 && isReceivedFirst) {
    transport->post({}, message);
    for (const double start = MPI_Wtime(); MPI_Wtime() - start < 0.2;) {
      if (transport->test()) {
        ADD_FAILURE() << "the message was accepted before its sender had vouched for it";
        break;
      }
    }
  }
  if (worldRank() == 1 && !tellsAllRanks) {
    network->reportFailure(std::span(cards).first(1), 0);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (worldRank() == 0) {
    // A rank that has heard of a failure takes the others to know.
    EXPECT_TRUE(tellsAllRanks || fails(ErrorCode::remote, {}, [&] {
                  while (true) {
                    transport->nap({});
                  }
                }));
    EXPECT_TRUE(!transport->abandon(0) || isReceivedFirst);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (worldRank() == 1) {
    if (!isReceivedFirst) {
      transport->post({}, message);
    }
    try {
      while (!transport->test()) {  // Not wait(), which may come upon the failure by itself.
      }
      ADD_FAILURE() << "the message was accepted";
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::remote);
      EXPECT_EQ(error.rank(), 0);
    }
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST(MpiTransport, ASendThatWasGivenUpFailsItsReceiver) {
  expectThatASendGivenUpFailsItsReceiver(true);
}

// As when the sender has heard of the failure from a third rank.
TEST(MpiTransport, ASendThatWasGivenUpSilentlyFailsItsReceiver) {
  expectThatASendGivenUpFailsItsReceiver(false);
}

// As when the news of the failure is slower than the data.
TEST(MpiTransport, ASendThatHasArrivedCountsOnlyOnceItsSenderHasSeenThat) {
  expectThatASendGivenUpFailsItsReceiver(false, true);
}

// In a process of its own, which remembers no link.
TEST(ApartLink, IsNotMeasuredWhileTheProgramComputes) {
  Communicator comm = connect({.sharedMemory = false});
  std::vector<int> data(1000, 1);
  Request request = comm.allreduceAsync(data.data(), data.data(), data.size(), Op::sum);
  while (!request.test()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  EXPECT_EQ(data.back(), comm.size());
  EXPECT_EQ(comm.describeLink(), "");
  EXPECT_TRUE(works(comm));
  EXPECT_NE(comm.describeLink().find("(measured)"), std::string::npos);
}

TEST(MpiTransport, SubgroupsOutliveTheirMpiCommunicator) {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, worldRank() % 2, 0, &half);
  Communicator comm = fromMpi(half);
  MPI_Comm_free(&half);
  int ones = 1;
  comm.allreduce(&ones, &ones, 1, Op::sum);
  EXPECT_EQ(ones, (worldSize() + 1 - worldRank() % 2) / 2);
  EXPECT_TRUE(refuses({"MPI_COMM_NULL"}, [] { fromMpi(MPI_COMM_NULL); }));
}

TEST(MpiTransport, AnIntercommunicatorIsRefused) {
  ALLFOLD_NEED_RANKS(2);
  const int side = worldRank() % 2;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, side, 0, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - side, 0, &inter);
  EXPECT_TRUE(refuses({"intercommunicator"}, [&] { fromMpi(inter); }));
  EXPECT_TRUE(refuses({"intercommunicator"}, [&] { connectGloo(inter); }));
  MPI_Comm_free(&inter);
  MPI_Comm_free(&half);
}

// Hints that are true of the caller's messages are not true of allfold's.
TEST(MpiTransport, IgnoresTheCallersAssertions) {
  MPI_Info hints = MPI_INFO_NULL;
  MPI_Info_create(&hints);
  for (const char* key : {"mpi_assert_allow_overtaking", "mpi_assert_exact_length",
                          "mpi_assert_no_any_source", "mpi_assert_no_any_tag"}) {
    MPI_Info_set(hints, key, "true");
  }
  MPI_Comm asserting = MPI_COMM_NULL;
  MPI_Comm_dup_with_info(MPI_COMM_WORLD, hints, &asserting);
  MPI_Info_free(&hints);
  Communicator comm = fromMpi(asserting, {.sharedMemory = false});
  MPI_Comm_free(&asserting);
  for (const size_t count : {1, 30'000, 300'000}) {
    EXPECT_TRUE(allreduces(comm, {DataType::float32, Op::sum}, count, true));
  }
}

}  // namespace
}  // namespace allfold::test
