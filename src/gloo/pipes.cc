#include "gloo/pipes.h"

#include <sys/socket.h>

#include "gloo/pair_pipes.h"

namespace allfold::detail {
namespace {

using namespace std::chrono_literals;

// A peer closes the socket of the introduction once its end of the pair is connected. If this end
// is not connected this long afterwards, the peer has died.
constexpr auto kTimeToFollow = 2s;

class GlooPipes final : public Pipes {
 public:
  GlooPipes(const GlooTeam& team, const Notices& notices, PipeSockets& sockets,
            std::chrono::milliseconds timeout)
      : team_(team),
        notices_(notices),
        sockets_(sockets),
        timeout_(timeout),
        introductions_(*team.hosts, team.members, team.rank, *team.listener) {}

  std::unique_ptr<Pipe> open(int peer) override;
  int accept() override { return introductions_.accept(); }

  void check() override {
    if (const int culprit = notices_.culprit(); culprit != Error::kNoRank) {
      throw failureOf(culprit);
    }
  }

 private:
  friend class ConnectingPipe;

  const GlooTeam& team_;
  const Notices& notices_;
  PipeSockets& sockets_;
  std::chrono::milliseconds timeout_;
  Introductions introductions_;
};

/// A pipe that connects in the background. Until it has, trySend() fails and peek() finds nothing.
class ConnectingPipe final : public Pipe {
 public:
  // The peer may take any time to answer, so Gloo gets no timeout.
  ConnectingPipe(GlooPipes& pipes, int peer) : pipes_(pipes), peer_(peer) {
    const std::vector<GlooDevice>& devices = pipes.team_.hosts->devices;
    checkDescriptors(4);
    connection_ = std::make_shared<Connection>(
        *devices[static_cast<size_t>(pipes.team_.rank + peer) % devices.size()], isLower(), 0ms);
    isConnected();
  }
  ConnectingPipe(const ConnectingPipe&) = delete;
  ConnectingPipe& operator=(const ConnectingPipe&) = delete;

  ~ConnectingPipe() override {
    if (pipe_) {
      pipes_.sockets_.remove(connection_->socket());
    } else if (connecting_.valid()) {
      connection_->close();  // Ends the connecting thread's wait.
    }
  }

  size_t packetBytes(size_t messageBytes) const override {
    return pipe_ ? pipe_->packetBytes(messageBytes) : 0;
  }

  bool trySend(const PacketHeader& header, const std::byte* payload) override {
    return pipe_ && pipe_->trySend(header, payload);
  }

  const PacketHeader* peek() override { return isConnected() ? pipe_->peek() : nullptr; }

  void take(std::byte* to) override { pipe_->take(to); }

  bool isLost() override {
    if (isConnected()) {
      return pipe_->isLost();
    }
    if (hasFailed_ || !pipes_.introductions_.hasClosed(peer_)) {
      return hasFailed_;
    }
    const auto now = std::chrono::steady_clock::now();
    deadline_ = std::min(deadline_, now + kTimeToFollow);
    return !connecting_.valid() || now > deadline_;
  }

  bool needsFlush() override { return pipe_ && pipe_->needsFlush(); }

 private:
  bool isLower() const { return pipes_.team_.rank < peer_; }

  bool isConnected() {
    if (pipe_ || hasFailed_) [[likely]] {
      return !hasFailed_;
    }
    if (!connecting_.valid()) {
      if (auto other = pipes_.introductions_.exchangeAddress(peer_, connection_->address())) {
        startConnecting(std::move(*other));
      }
    } else if (connecting_.wait_for(0s) == std::future_status::ready) {
      finishConnecting();
    }
    return pipe_ != nullptr;
  }

  // Gloo's connect() blocks. The same thread makes the buffers at once, because Gloo's I/O thread
  // spins on a packet that has none.
  void startConnecting(std::string other) {
    std::packaged_task<std::unique_ptr<Pipe>()> task(
        [connection = connection_, address = std::move(other), isLower = isLower(),
         pieceBytes = pipes_.team_.hosts->pieceBytes, timeout = pipes_.timeout_] {
          becomeBackgroundThread();
          connection->connect(address);
          return pieceBytes > 0 ? makeSyncPipe(connection, isLower, pieceBytes, timeout)
                                : makeStagedPipe(connection);
        });
    // If the thread cannot start, the future must be destroyed before the task. Otherwise the
    // task's destructor would allocate an error for it. So the future stays local until then.
    std::future<std::unique_ptr<Pipe>> pipe = task.get_future();
    std::thread(std::move(task)).detach();
    connecting_ = std::move(pipe);
  }

  void finishConnecting() {
    try {
      pipe_ = connecting_.get();
    } catch (const ::gloo::Exception&) {
      hasFailed_ = true;
      return;
    }
    pipes_.sockets_.add(connection_->socket());
    pipes_.introductions_.end(peer_);
  }

  GlooPipes& pipes_;
  int peer_;
  std::shared_ptr<Connection> connection_;
  std::future<std::unique_ptr<Pipe>> connecting_;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::time_point::max();
  bool hasFailed_ = false;
  std::unique_ptr<Pipe> pipe_;
};

std::unique_ptr<Pipe> GlooPipes::open(int peer) {
  return std::make_unique<ConnectingPipe>(*this, peer);
}

}  // namespace

void PipeSockets::add(const BorrowedSocket* socket) {
  const std::scoped_lock lock(mutex_);
  if (socket != nullptr && sockets_.insert(socket).second && isShutDown_) {
    socket->shutDown(SHUT_RDWR);
  }
}

void PipeSockets::remove(const BorrowedSocket* socket) noexcept {
  const std::scoped_lock lock(mutex_);
  sockets_.erase(socket);
}

void PipeSockets::shutDown() noexcept {
  const std::scoped_lock lock(mutex_);
  isShutDown_ = true;
  for (const BorrowedSocket* socket : sockets_) {
    socket->shutDown(SHUT_RDWR);
  }
}

std::unique_ptr<Pipes> makeGlooPipes(const GlooTeam& team, const Notices& notices,
                                     PipeSockets& sockets, std::chrono::milliseconds timeout) {
  return std::make_unique<GlooPipes>(team, notices, sockets, timeout);
}

}  // namespace allfold::detail
