// fromEnvironment(): the ranks meet in a store, and connect a Gloo context through it.
//
// torchrun's store outlives its ranks, so it may still hold the keys of a crashed attempt. Rank 0
// therefore opens each attempt under a new number. The others sign in under the newest number that
// they see, and go on only when rank 0 has answered them, which it does once all have signed in.
#include <allfold/gloo.h>

#include <gloo/rendezvous/hash_store.h>
#include <gloo/transport/tcp/device.h>

#include "base/settings.h"
#include "base/text.h"
#include "gloo/connect.h"
#include "gloo/interfaces.h"
#include "launch/store_client.h"
#include "launch/store_server.h"

namespace allfold {
namespace detail {
namespace {

constexpr const char* kAttempts = "/allfold/attempts";

std::string keyIn(int64_t attempt, const auto&... parts) {
  return concat("/allfold/", attempt, "/", parts...);
}

/// Encodes an error as rank 0's answer to a rank that signed in. An empty answer means success.
std::string answerOf(const Error& error) {
  return concat(static_cast<int>(error.code()), " ", error.rank(), " ", reasonOf(error));
}

std::istringstream wordsOf(const std::string& text) {
  std::istringstream words(text);
  words.imbue(std::locale::classic());
  return words;
}

Error errorIn(const std::string& answer) {
  int code = 0;
  int rank = 0;
  std::string reason;
  std::getline(wordsOf(answer) >> code >> rank >> std::ws, reason);
  return {static_cast<ErrorCode>(code), reason, rank};
}

/// On rank 0: opens an attempt, waits for all ranks, and answers them. Returns the attempt's
/// number.
int64_t admitRanks(StoreClient& store, int size, const Deadline& deadline) {
  const int64_t attempt = store.increment(kAttempts);
  std::vector<bool> hasCome(static_cast<size_t>(size));
  hasCome.front() = true;
  std::optional<Error> error;
  int arrivals = 0;
  while (arrivals + 1 < size && !error) {
    if (const auto entry = store.find(keyIn(attempt, "arrival/", arrivals + 1))) {
      ++arrivals;
      int rank = 0;
      int itsSize = 0;
      wordsOf(*entry) >> rank >> itsSize;
      if (itsSize != size || rank < 0 || rank >= size) {
        error.emplace(ErrorCode::mismatch,
                      concat("ranks disagree on WORLD_SIZE: rank 0 has ", size, ", and rank ", rank,
                             " has ", itsSize),
                      rank);
      } else if (hasCome[static_cast<size_t>(rank)]) {
        error.emplace(ErrorCode::mismatch, concat("two processes have RANK=", rank), rank);
      } else {
        hasCome[static_cast<size_t>(rank)] = true;
      }
    } else if (deadline.hasPassed()) {
      const auto missing = std::ranges::find(hasCome, false) - hasCome.begin();
      error = timeoutOf(deadline.timeout(), static_cast<int>(missing));
    } else {
      deadline.pause();
    }
  }
  const int64_t signedIn = store.count(keyIn(attempt, "arrivals"));
  for (int64_t arrival = 1; arrival <= (error ? signedIn : arrivals); ++arrival) {
    store.set(keyIn(attempt, "answer/", arrival), error ? answerOf(*error) : "");
  }
  if (error) {
    throw Error(*error);
  }
  return attempt;
}

/// On the other ranks: signs in, and waits for rank 0's answer. Returns the attempt's number.
int64_t signIn(StoreClient& store, const Launch& launch, const Deadline& deadline) {
  int64_t attempt = 0;
  int64_t arrival = 0;
  for (; !deadline.hasPassed(); deadline.pause()) {
    if (const int64_t newest = store.count(kAttempts); newest != attempt) {
      attempt = newest;
      arrival = store.increment(keyIn(attempt, "arrivals"));
      store.set(keyIn(attempt, "arrival/", arrival), concat(launch.rank, " ", launch.size));
    }
    if (const auto answer = store.find(keyIn(attempt, "answer/", arrival))) {
      return answer->empty() ? attempt : throw errorIn(*answer);
    }
  }
  throw timeoutOf(deadline.timeout(), attempt == 0 ? 0 : Error::kNoRank);
}

/// The constructor meets the other ranks in the store. The object then serves as Gloo's Store.
class Meeting final : public ::gloo::rendezvous::Store {
 public:
  // The other ranks wait a little longer than rank 0, so that it can tell them who is missing. They
  // retry if the connection is lost, since they may have reached the server of an earlier attempt.
  Meeting(const Launch& launch, std::chrono::milliseconds timeout) : timeout_(timeout) {
    const bool waitsLonger = launch.rank != 0 && timeout.count() > 0;
    for (const Deadline deadline(waitsLonger ? timeout + std::chrono::seconds(1) : timeout);;
         deadline.pause()) {
      try {
        store_ = std::make_unique<StoreClient>(launch, deadline);
        attempt_ = launch.rank == 0 ? admitRanks(*store_, launch.size, deadline)
                                    : signIn(*store_, launch, deadline);
        return;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::remote || launch.rank == 0) {
          throw;
        }
      }
    }
  }

  std::string ownAddress() const { return store_->ownAddress(); }

  void set(const std::string& key, const std::vector<char>& data) override {
    store_->set(keyIn(attempt_, "gloo/", key), {data.data(), data.size()});
  }

  std::vector<char> get(const std::string& key) override {
    for (const Deadline deadline(timeout_); !deadline.hasPassed(); deadline.pause()) {
      if (const auto value = store_->find(keyIn(attempt_, "gloo/", key))) {
        return {value->begin(), value->end()};
      }
    }
    throw timeoutOf(timeout_, Error::kNoRank);
  }

  void wait(const std::vector<std::string>& keys) override {
    std::ranges::for_each(keys, [&](const std::string& key) { get(key); });
  }

  void wait(const std::vector<std::string>& keys,
            const std::chrono::milliseconds& /*timeout*/) override {
    wait(keys);
  }

 private:
  std::chrono::milliseconds timeout_;
  std::unique_ptr<StoreClient> store_;
  int64_t attempt_ = 0;
};

// A bad setting is ignored here, because fromGloo() later reports it on all ranks.
std::chrono::milliseconds timeoutFor(const Options& options) try {
  return resolveSettings(options).timeout.value_or(kDefaultTimeout);
} catch (const Error&) {
  return kDefaultTimeout;
}

GlooDevice deviceAt(const std::string& address) {
  return ::gloo::transport::tcp::CreateDevice(address.c_str());
}

}  // namespace
}  // namespace detail

Communicator fromEnvironment(const Options& options) try {
  using namespace detail;
  const Launch launch = Launch::fromEnvironment();
  const std::chrono::milliseconds timeout = timeoutFor(options);
  if (launch.size == 1) {
    return fromGloo(connectGloo(0, 1, std::make_shared<::gloo::rendezvous::HashStore>(),
                                deviceAt("127.0.0.1"), timeout),
                    options);
  }
  // Create the devices before signing in, so that the others report a rank with a bad interface as
  // missing.
  const std::vector<GlooDevice> named = devicesOn(launch.interfaces);
  std::optional<StoreServer> server;
  if (launch.rank == 0 && !launch.launcherHasStore) {
    server.emplace(launch.address, launch.port);
  }
  auto meeting = std::make_shared<Meeting>(launch, timeout);
  const GlooDevice first = named.empty() ? deviceAt(meeting->ownAddress()) : named.front();
  return fromGlooOn(connectGloo(launch.rank, launch.size, meeting, first, timeout), named, options);
} catch (const ::gloo::IoException& error) {
  throw Error(detail::isTimeout(error) ? ErrorCode::timeout : ErrorCode::remote,
              detail::concat("the ranks met, but could not connect: ", error.what()));
} catch (...) {
  throw detail::currentError();
}

}  // namespace allfold
