// Tests in this folder start ranks of their own, so that they can kill and stop them.
#pragma once

#include <allfold/gloo.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <span>

#include "support/errors.h"
#include "support/reference.h"

namespace allfold::test {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// How the ranks reach each other.
struct Route {
  std::string name;
  int ranksPerHost;
  bool syncPairs = true;

  Options optionsOf(int rank) const;
};
std::vector<Route> routes();

/// How a rank's body ended. It lies in memory that the test and the ranks share.
struct Outcome {
  std::atomic<int> stage;  // Whatever the body says it has reached.
  bool threw;
  ErrorCode code;
  int blamed;
  Clock::time_point when;
  std::array<char, 500> message;
};

class Rank {
 public:
  Rank(int number, int count, std::filesystem::path store, std::span<Outcome> outcomes)
      : rank(number), size(count), store_(std::move(store)), outcomes_(outcomes) {}

  /// A new context over `members`, or over all ranks. Every rank calls it. Null for the others.
  std::shared_ptr<::gloo::Context> connectContext(std::vector<int> members = {});

  Communicator connect(const Options& options = {}) { return fromGloo(connectContext(), options); }

  /// A rank of a job of threads inside this one.
  Rank asThread(int number, int count) const { return {number, count, store_, {}}; }

  void reach(int stage) const { outcomes_[static_cast<size_t>(rank)].stage = stage; }
  void awaitAll(int stage) const;

  const int rank;
  const int size;

 private:
  std::filesystem::path store_;
  std::span<Outcome> outcomes_;
  int contexts_ = 0;
};

/// Forks the ranks. A failed expectation in one fails the test, and so does a rank that crashes or
/// hangs. The test's process must have no other threads.
class Job {
 public:
  Job(int size, const std::function<void(Rank&)>& body);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  void awaitAll(int stage) const { Rank(0, 0, {}, outcomes_).awaitAll(stage); }

  void await(int rank, int stage) const {
    Rank(0, 0, {}, outcomes_.subspan(static_cast<size_t>(rank), 1)).awaitAll(stage);
  }

  /// The rank is not waited for after this.
  void signal(int rank, int number);

  const Outcome& wait(int rank, Clock::duration limit = 60s);

  /// For a job in which no rank should throw.
  void expectSuccess(Clock::duration limit = 60s);

 private:
  std::filesystem::path store_;
  std::span<Outcome> outcomes_;
  std::vector<pid_t> processes_;
};

/// Whether a sum of `count` values is right.
bool sums(Collectives& comm, size_t count = 100);

}  // namespace allfold::test
