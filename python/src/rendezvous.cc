// Rank 0 numbers the attempt. Another rank cannot just read that number, since it may be that of an
// earlier attempt. It asks under a key that is new, and confirms the answer. Rank 0 keeps answering
// until then, since a question may also be left from an earlier attempt.
#include "rendezvous.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>
#include <map>
#include <thread>

#include "base/text.h"
#include "failure.h"
#include "interrupt.h"

namespace allfold::pytorch {
namespace {

class Rendezvous {
 public:
  Rendezvous(c10d::Store& store, int size, std::chrono::milliseconds timeout)
      : store_(store), size_(size), timeout_(timeout) {}

  std::string lead() {
    const std::string attempt = detail::concat("attempt ", store_.add("attempts", 1));
    std::map<int, int64_t> answered;  // The last question of each rank that has not confirmed.
    for (int rank = 1; rank < size_; ++rank) {
      answered[rank] = 0;
    }
    while (!answered.empty()) {
      for (auto& [rank, last] : answered) {
        if (const int64_t question = store_.add(questionsOf(rank), 0); question != last) {
          store_.set(answerTo(rank, question), attempt);
          last = question;
        }
      }
      std::erase_if(answered, [&](const auto& entry) { return isPresent(attempt, entry.first); });
      if (!answered.empty() && !pause()) {
        throw absence(answered.begin()->first);
      }
    }
    store_.set(completionOf(attempt), attempt);
    return attempt;
  }

  std::string follow(int rank) {
    const std::string answer = answerTo(rank, store_.add(questionsOf(rank), 1));
    if (!await(answer)) {
      throw absence(0);
    }
    const std::string attempt = store_.get_to_str(answer);
    store_.set(presenceOf(attempt, rank), attempt);
    if (!await(completionOf(attempt))) {
      for (int other = 1; other < size_; ++other) {
        if (!isPresent(attempt, other)) {
          throw absence(other);
        }
      }
      throw absence(0);
    }
    return attempt;
  }

 private:
  using Clock = std::chrono::steady_clock;

  static std::string questionsOf(int rank) { return detail::concat("questions of ", rank); }
  static std::string answerTo(int rank, int64_t question) {
    return detail::concat("answer ", question, " to ", rank);
  }
  static std::string presenceOf(const std::string& attempt, int rank) {
    return detail::concat(attempt, " has ", rank);
  }
  static std::string completionOf(const std::string& attempt) { return attempt + " has all"; }

  bool isPresent(const std::string& attempt, int rank) {
    return store_.check({presenceOf(attempt, rank)});
  }

  // It polls, because the store's own wait does not see Ctrl-C, and prints when it times out.
  bool await(const std::string& key) {
    while (!store_.check({key})) {
      if (!pause()) {
        return false;
      }
    }
    return true;
  }

  /// Returns false once the time is up.
  bool pause() const {
    constexpr std::chrono::milliseconds kLongest{200};
    const Clock::duration waited = Clock::now() - start_;
    std::this_thread::sleep_for(std::min<Clock::duration>(waited / 8, kLongest));
    if (interruptCount() != interrupts_) {
      throw Failure(ErrorCode::aborted, "connecting was interrupted");
    }
    return timeout_.count() <= 0 ||
           std::chrono::floor<std::chrono::milliseconds>(waited) < timeout_;
  }

  Failure absence(int rank) const {
    return Failure(Error(ErrorCode::timeout,
                         detail::concat("timed out after ", timeout_.count(),
                                        " ms waiting for rank ", rank, " to connect"),
                         rank));
  }

  c10d::Store& store_;
  int size_;
  std::chrono::milliseconds timeout_;
  Clock::time_point start_ = Clock::now();
  uint32_t interrupts_ = interruptCount();
};

}  // namespace

c10::intrusive_ptr<c10d::Store> rendezvous(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                           int size, std::chrono::milliseconds timeout) {
  Rendezvous own(*store, size, timeout);
  return c10::make_intrusive<c10d::PrefixStore>(rank == 0 ? own.lead() : own.follow(rank), store);
}

}  // namespace allfold::pytorch
