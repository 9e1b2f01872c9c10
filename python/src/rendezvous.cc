#include "rendezvous.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>
#include <cstring>
#include <map>
#include <thread>

#include "base/backoff.h"
#include "base/text.h"
#include "failure.h"

namespace allfold::pytorch {
namespace {

/// It polls, because the store's own wait does not see Ctrl-C, and prints when it times out.
class StoreWait {
 public:
  StoreWait(c10d::Store& store, std::chrono::milliseconds timeout, uint32_t interrupts)
      : store_(store), timeout_(timeout), interrupts_(interrupts) {}

  /// Returns false once the time is up. `check` runs before each pause, and may throw.
  template <typename Check = void (*)()>
  bool await(const std::string& key, Check check = [] {}) const {
    while (!store_.check({key})) {
      check();
      if (!pause()) {
        return false;
      }
    }
    return true;
  }

  /// Sleeps between two polls, and returns false once the time is up.
  bool pause() const {
    constexpr std::chrono::microseconds kShortest{500};  // Polling takes cores from late ranks.
    constexpr std::chrono::milliseconds kLongest{200};
    const Clock::duration waited = Clock::now() - start_;
    std::this_thread::sleep_for(std::clamp<Clock::duration>(waited / 4, kShortest, kLongest));
    throwIfInterrupted(interrupts_);
    return timeout_.count() <= 0 ||
           std::chrono::floor<std::chrono::milliseconds>(waited) < timeout_;
  }

  bool hasWaited(std::chrono::seconds time) const { return Clock::now() - start_ > time; }

  Error absence(int rank) const {
    return {ErrorCode::timeout,
            detail::concat("timed out after ", timeout_.count(), " ms waiting for rank ", rank,
                           " to connect"),
            rank};
  }

  static void throwIfInterrupted(uint32_t interrupts) {
    if (interruptCount() != interrupts) {
      throw Error(ErrorCode::aborted, "connecting was interrupted");
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  c10d::Store& store_;
  std::chrono::milliseconds timeout_;
  uint32_t interrupts_;
  Clock::time_point start_ = Clock::now();
};

// Rank 0 numbers the attempt. Another rank cannot just read that number, since it may be that of an
// earlier attempt. It asks under a key that is new, and confirms the answer. Rank 0 keeps answering
// until then, since a question may also be left from an earlier attempt.
class Rendezvous : StoreWait {
 public:
  Rendezvous(c10d::Store& store, int rank, int size, std::chrono::milliseconds timeout)
      : StoreWait(store, timeout, interruptCount()), store_(store), rank_(rank), size_(size) {}

  std::string lead() {
    const std::string attempt = detail::concat("attempt ", store_.add("attempts", 1));
    std::map<int, int64_t> answered;  // The last question of each rank that has not confirmed.
    for (int rank = 1; rank < size_; ++rank) {
      answered[rank] = 0;
    }
    while (true) {
      for (auto& [rank, last] : answered) {
        if (const int64_t question = store_.add(questionsOf(rank), 0); question != last) {
          store_.set(answerTo(rank, question), attempt);
          last = question;
        }
      }
      std::erase_if(answered, [&](const auto& entry) { return isPresent(attempt, entry.first); });
      if (answered.empty()) {
        break;
      }
      checkForGloo();
      if (!pause()) {
        throw absence(answered.begin()->first);
      }
    }
    store_.set(completionOf(attempt), attempt);
    return attempt;
  }

  std::string follow() {
    const std::string answer = answerTo(rank_, store_.add(questionsOf(rank_), 1));
    const auto check = [this] { checkForGloo(); };
    if (!await(answer, check)) {
      throw absence(0);
    }
    const std::string attempt = store_.get_to_str(answer);
    store_.set(presenceOf(attempt, rank_), attempt);
    if (!await(completionOf(attempt), check)) {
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

  /// Where the gloo backend of that rank has put its address.
  bool hasGlooAddress(int rank) { return store_.check({detail::concat("0/", rank)}); }

  // A rank that makes the gloo backend instead will never come. Each call looks at one rank.
  // If this rank has an address too, the addresses are left from an earlier group on the same
  // store.
  void checkForGloo() {
    if (hasWaited(std::chrono::seconds(2))) {
      suspect_ = (suspect_ + 1) % size_;
      if (hasGlooAddress(suspect_) && !hasGlooAddress(rank_) &&
          store_.add(suspect_ == 0 ? "attempts" : questionsOf(suspect_), 0) == 0) {
        throw Error(ErrorCode::mismatch,
                    detail::concat("rank ", suspect_, " uses the gloo backend, and rank ", rank_,
                                   " uses allfold. Either all ranks have allfold and "
                                   "ALLFOLD_REPLACE_GLOO=1, or none may"),
                    suspect_);
      }
    }
  }

  c10d::Store& store_;
  int rank_;
  int size_;
  int suspect_ = rank_;
};

std::string blockKey(int round, int rank) {
  return detail::concat("exchange ", round, " from ", rank);
}

std::string outcomeKey(int round) {
  return detail::concat("outcome of exchange ", round);
}

// The first byte of an outcome. The blocks, or the culprit's number, follow it.
enum Outcome : uint8_t { kComplete, kAbandoned };

}  // namespace

c10::intrusive_ptr<c10d::Store> rendezvous(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                           int size, std::chrono::milliseconds timeout) try {
  Rendezvous own(*store, rank, size, timeout);
  return c10::make_intrusive<c10d::PrefixStore>(rank == 0 ? own.lead() : own.follow(), store);
} catch (const Error& error) {
  throw Failure(error);
}

// The last rank to come joins the blocks, so the others read only one key.
void StoreExchange::allgather(void* all, size_t bytes, std::chrono::milliseconds timeout) {
  const auto* own = static_cast<const uint8_t*>(all) + rank_ * bytes;
  const auto keysOfAll = [&] {
    std::vector<std::string> keys(size_);
    std::ranges::generate(keys, [&, rank = 0]() mutable { return blockKey(rounds_, rank++); });
    return keys;
  };
  store_->set(blockKey(rounds_, rank_), std::vector(own, own + bytes));
  if (store_->add(detail::concat("ranks in exchange ", rounds_), 1) == size_) {
    std::vector<uint8_t> outcome{kComplete};
    for (const std::vector<uint8_t>& block : store_->multiGet(keysOfAll())) {
      outcome.insert(outcome.end(), block.begin(), block.end());
    }
    store_->set(outcomeKey(rounds_), outcome);
  } else if (const StoreWait wait(*store_, timeout, interrupts_);
             !wait.await(outcomeKey(rounds_))) {
    const std::vector<std::string> keys = keysOfAll();
    const auto missing =
        std::ranges::find_if(keys, [&](const std::string& key) { return !store_->check({key}); });
    throw missing != keys.end() ? wait.absence(static_cast<int>(missing - keys.begin()))
                                : detail::timeoutOf(timeout, Error::kNoRank);
  }
  const std::vector<uint8_t> outcome = outcomeOf(rounds_);
  if (outcome.size() != 1 + size_ * bytes) {
    throw Error(ErrorCode::mismatch, "the ranks have different versions of allfold");
  }
  std::memcpy(all, &outcome[1], size_ * bytes);
  ++rounds_;
}

std::vector<uint8_t> StoreExchange::outcomeOf(int round) {
  std::vector<uint8_t> outcome = store_->get(outcomeKey(round));
  if (outcome.at(0) == kAbandoned) {
    throw detail::failureOf(std::stoi(std::string(outcome.begin() + 1, outcome.end())));
  }
  return outcome;
}

void StoreExchange::check() {
  StoreWait::throwIfInterrupted(interrupts_);
  if (store_->check({outcomeKey(rounds_)})) {
    outcomeOf(rounds_);
  }
}

// Once this rank has given its block, the others may go on to the next round.
void StoreExchange::abandon(int culprit) noexcept try {
  for (const int round : {rounds_ + 1, rounds_}) {
    store_->set(outcomeKey(round), static_cast<char>(kAbandoned) + std::to_string(culprit));
  }
} catch (...) {  // NOLINT(bugprone-empty-catch): the others then time out.
}

}  // namespace allfold::pytorch
