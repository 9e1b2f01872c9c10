// Communicator's internal interface, for the libraries that supply a network or adapt another API.
#pragma once

#include <allfold/communicator.h>

#include "base/error_text.h"
#include "base/errors.h"
#include "base/network.h"
#include "base/settings.h"
#include "base/text.h"
#include "call/compression.h"

namespace allfold::detail {

class Engine;
class FailureState;
class MailboxLease;
class Messenger;
class Topology;
struct HostLevel;
struct RankMap;
struct Roster;

/// Collective: returns the network that a set-up runs on, and fills in the default timeout.
using Connector = std::function<std::shared_ptr<Network>(Settings& settings)>;

inline void checkRankCount(int size) {
  if (size > Communicator::kMaxRanks) {
    refuse("a communicator has up to ", Communicator::kMaxRanks, " ranks, not ", size);
  }
}

struct Adapter {
  /// Collective: runs a set-up on the network from `connect`, and returns its first communicator.
  ALLFOLD_API static Communicator create(const Connector& connect, const Options& options);

  /// Collective: makes a communicator of ranks that have all been through the set-up of `roster`,
  /// without a new set-up. `meeting` serves only to exchange their cards and addresses. Returns
  /// nothing on all ranks if any rank passes a different roster, or null.
  ALLFOLD_API static std::optional<Communicator> derive(const std::shared_ptr<const Roster>& roster,
                                                        std::shared_ptr<Network> meeting,
                                                        std::chrono::milliseconds timeout);
  ALLFOLD_API static std::shared_ptr<const Roster> rosterOf(Communicator& communicator);

  // assemble() and engineOf() are not exported from the core library.
  static Communicator assemble(std::shared_ptr<RankMap> map, MailboxLease&& mailbox,
                               std::unique_ptr<Transport> network,
                               std::chrono::milliseconds timeout);
  static Engine& engineOf(Communicator& communicator);

  /// The communicator's calls, for buffers on the GPU of `stream`.
  static Collectives on(Communicator& communicator, Stream stream) {
    Collectives calls(communicator.state_);
    calls.stream_ = stream;
    return calls;
  }

  /// Long waits call `interrupted` every few milliseconds, on whichever thread is waiting, and end
  /// with ErrorCode::aborted if it returns true. No call may be running while it is set.
  ALLFOLD_API static void setInterrupt(Communicator& communicator,
                                       std::function<bool()> interrupted);

  /// Sets WaitPolicy::assist. The communicator must make no asynchronous calls of its own.
  ALLFOLD_API static void setAssist(Communicator& communicator, Nanoseconds (*assist)());

  /// The compression of the communicator's calls, which a CompressionScope overrides.
  ALLFOLD_API static CallCompression& compressionOf(Communicator& communicator);

  ALLFOLD_API static const Topology& topologyOf(Communicator& communicator);

  /// A nonzero id that is equal for all communicators with the same ranks from the same set-up.
  ALLFOLD_API static uint64_t rankSetIdOf(Communicator& communicator);

  /// Null if the network has no pipes.
  ALLFOLD_API static std::shared_ptr<Messenger> messengerOf(Communicator& communicator);

  /// See Engine::hasLostPeer().
  ALLFOLD_API static bool hasLostPeer(Communicator& communicator);

  ALLFOLD_API static const Settings& settingsOf(Communicator& communicator);
  ALLFOLD_API static Transport& networkOf(Communicator& communicator);

  /// The shared-memory state, for an adapter that lays out small calls itself. Null unless all
  /// ranks are on one host and share memory.
  ALLFOLD_API static HostLevel* onlyHostOf(Communicator& communicator);

  /// See HostHandshake::postEarly(). run() completes the call.
  ALLFOLD_API static bool postEarly(Communicator& communicator, const Arguments& arguments);

  /// For an error that leaves this rank out of step: ends the communicator, tells the other ranks,
  /// and throws.
  [[noreturn]] ALLFOLD_API static void fail(Communicator& communicator, const Error& error);

  /// Sets the longest wait for another rank, and returns the previous one. Zero waits for ever. No
  /// call may be running.
  ALLFOLD_API static std::chrono::milliseconds setTimeout(Communicator& communicator,
                                                          std::chrono::milliseconds timeout);

  /// Fails the communicator when this rank could not make a call that the others make, since its
  /// next call would otherwise be matched with theirs. The error is ErrorCode::system here, and
  /// ErrorCode::remote on other ranks. Any thread may call it, and it allocates nothing.
  ALLFOLD_API static void failCall(Communicator& communicator) noexcept;

  /// Lets an adapter that has waits of its own end them when the communicator is aborted.
  ALLFOLD_API static std::shared_ptr<const FailureState> failureOf(Communicator& communicator);

  static void drain(Communicator& communicator) { communicator.drain(); }

  static void run(Communicator& communicator, const Arguments& arguments) {
    communicator.run(arguments);
  }

  /// Runs `prepare`, which may change `arguments`, and then the call. If `prepare` throws
  /// ErrorCode::invalidArgument, all ranks throw that error. Any other exception fails the
  /// communicator.
  template <typename Prepare>
  static void runPrepared(Communicator& communicator, Arguments& arguments, Prepare prepare) {
    ErrorText refusal;
    try {
      prepare();
    } catch (...) {
      const Error error = currentError(communicator.rank());
      if (error.code() != ErrorCode::invalidArgument) {
        failCall(communicator);
        throw Error(error);
      }
      // Truncate the reason to leave room for a terminating null.
      refusal = ErrorText(reasonOf(error).substr(0, sizeof(ErrorText) - 1));
      arguments.localError = refusal.text().data();
    }
    communicator.run(arguments);
  }
};

/// While it lives, blocking calls have this compression instead of the communicator's. No call may
/// be running when it is made.
class CompressionScope {
 public:
  CompressionScope(Communicator& communicator, CallCompression compression)
      : current_(Adapter::compressionOf(communicator)),
        saved_(std::exchange(current_, compression)) {}
  CompressionScope(const CompressionScope&) = delete;
  CompressionScope& operator=(const CompressionScope&) = delete;
  ~CompressionScope() { current_ = saved_; }

 private:
  CallCompression& current_;
  CallCompression saved_;
};

}  // namespace allfold::detail
