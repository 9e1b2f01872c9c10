// fromGloo(): a private context, and the transport that all ranks can use on it.
#include <allfold/gloo.h>

#include <gloo/transport/tcp/device.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

#include "base/descriptor.h"
#include "base/signals.h"
#include "comm/adapter.h"
#include "gloo/copy_context.h"
#include "gloo/io_thread.h"
#include "gloo/pairs.h"
#include "gloo/subgroup_context.h"
#include "gloo/tcp_members.h"

namespace allfold {
namespace detail {
namespace {

// An ibverbs pair never forgets a buffer, so short-lived ones are for TCP only.
bool isTcp(::gloo::Context& context) {
  return tcpPairOf(context, (context.rank + 1) % context.size) != nullptr;
}

/// The least of all ranks' values.
uint64_t leastOfAll(::gloo::Context& context, int slot, uint64_t own) {
  std::vector<uint64_t> values(static_cast<size_t>(context.size), own);
  std::vector<GlooBuffer> in(values.size());
  std::vector<GlooBuffer> out(values.size());
  const auto withEachPeer = [&](auto step) {
    for (int peer = 0; peer < context.size; ++peer) {
      if (peer != context.rank) {
        talkTo(peer, [&] { step(*context.getPair(peer), static_cast<size_t>(peer)); });
      }
    }
  };
  try {
    withEachPeer([&](::gloo::transport::Pair& pair, size_t peer) {
      in[peer] = pair.createRecvBuffer(slot, &values[peer], sizeof(own));
      out[peer] = pair.createSendBuffer(slot, &own, sizeof(own));
      out[peer]->send();
    });
    withEachPeer([&](::gloo::transport::Pair& /*pair*/, size_t peer) {
      in[peer]->waitRecv();
      out[peer]->waitSend();
    });
  } catch (const Error& error) {
    const auto closing = [](::gloo::Context* open) { closeConnections(*open); };
    // Stops the I/O thread before the buffers go, whatever happens.
    const std::unique_ptr<::gloo::Context, decltype(closing)> closer(&context, closing);
    if (error.code() != ErrorCode::system) {
      PeerWatch(context).linger();
    }
    throw;
  }
  return std::ranges::min(values);
}

/// Upstream's Gloo has these. Destroying any of their contexts would stop the caller's I/O thread.
template <typename Device = ::gloo::transport::tcp::Device>
bool connectsLazily(::gloo::Context& context) {
  if constexpr (requires(Device& device) { device.isLazyInit(); }) {
    auto* device = dynamic_cast<Device*>(context.getDevice().get());
    return device != nullptr && device->isLazyInit();
  }
  return false;
}

/// Whether this rank ran out of something. Gloo's exceptions have the cause only in words.
bool isLocal(const Error& error) {
  return isOutOfMemory(error) ||
         std::ranges::any_of(std::array{EMFILE, ENFILE, ENOMEM, ENOBUFS, EAGAIN}, [&](int number) {
           return reasonOf(error).ends_with(std::generic_category().message(number));
         });
}

using ContextPointer = std::shared_ptr<::gloo::Context>;

// Sync mode cannot be undone and a timeout closes pairs, so neither may touch the caller's context.
ContextPointer copyOf(const ContextPointer& callers) {
  checkDescriptors(callers->size);
  blockSigpipeOnIoThread(*callers);
  // Waits for a late rank here, since new pairs may have a much shorter timeout.
  if (isTcp(*callers)) {
    leastOfAll(*callers, callers->nextSlot(), 0);
  }
  return copyContext(callers);
}

/// The steps of set-up that block inside Gloo.
struct Setup {
  std::function<ContextPointer()> connect;
  bool syncPairs;
  ContextPointer own{};
  std::promise<std::unique_ptr<Transport>> transport{};

  void run() try {
    becomeBackgroundThread();
    own = connect();
    const size_t pieceBytes =
        isTcp(*own) ? leastOfAll(*own, kTermsSlot, syncPairs ? prepareSockets(*own) : 0) : 0;
    transport.set_value(pieceBytes > 0 ? makeSyncTransport(own, pieceBytes)
                                       : makeStagedTransport(own));
  } catch (...) {
    transport.set_exception(std::current_exception());
  }
};

// Gloo waits for a dead rank to connect until the timeout, and nothing ends that wait. So it waits
// on another thread, which is left behind if a rank is lost.
std::unique_ptr<Transport> connectWatching(PeerWatch& watch, int rank, bool syncPairs,
                                           std::function<ContextPointer()> connect) {
  const auto setup = std::make_shared<Setup>(Setup{std::move(connect), syncPairs});
  auto transport = setup->transport.get_future();
  std::thread thread(&Setup::run, setup);
  while (transport.wait_for(PeerWatch::kInterval) != std::future_status::ready) {
    if (const int lost = watch.look(); lost != Error::kNoRank) {
      thread.detach();
      watch.linger();
      throw lostConnection(lost);
    }
  }
  thread.join();
  try {
    return transport.get();
  } catch (...) {
    const Error error = currentError();
    const std::string reason = concat("cannot connect the ranks over Gloo: ", reasonOf(error));
    if (isLocal(error)) {
      throw Error(ErrorCode::system, reason, rank);
    }
    // A rank that gives up drops its new connections a moment before the old ones.
    for (int look = 0; look < 10 && !isTimeout(error) && watch.look() == Error::kNoRank; ++look) {
      std::this_thread::sleep_for(PeerWatch::kInterval);
    }
    watch.linger();
    throw isTimeout(error) ? Error(ErrorCode::timeout, reason)
                           : watch.explain({ErrorCode::remote, reason, error.rank()});
  }
}

/// New pairs copy their timeout from the old context.
class BorrowedTimeout {
 public:
  BorrowedTimeout(::gloo::Context& context, std::chrono::milliseconds timeout)
      : context_(context), original_(context.getTimeout()) {
    context.setTimeout(timeout);
  }
  BorrowedTimeout(const BorrowedTimeout&) = delete;
  BorrowedTimeout& operator=(const BorrowedTimeout&) = delete;
  ~BorrowedTimeout() { context_.setTimeout(original_); }

 private:
  ::gloo::Context& context_;
  std::chrono::milliseconds original_;
};

}  // namespace

void checkDescriptors(int count) {
  std::vector<Descriptor> taken(static_cast<size_t>(count));
  for (Descriptor& descriptor : taken) {
    descriptor = Descriptor(eventfd(0, EFD_CLOEXEC));
    if (const int error = errno; descriptor.get() < 0) {
      throw systemError(concat("open the ", count, " descriptors that connecting takes"), error);
    }
  }
}

std::unique_ptr<Transport> connectSubgroup(::gloo::Context& context, const Subgroup& subgroup,
                                           const Settings& settings) {
  PeerWatch watch(context, subgroup.members);
  checkDescriptors(2 * static_cast<int>(subgroup.members.size()));  // A pair may listen, too.
  const auto made =
      std::make_shared<SubgroupContext>(context.getDevice(), context.size, subgroup.members,
                                        subgroup.rank, settings.timeout.value_or(kDefaultTimeout));
  made->exchangeAddresses(subgroup.exchange);
  return connectWatching(watch, context.rank, settings.glooSyncPairs, [made] {
    made->connect();
    return ContextPointer(made);
  });
}

}  // namespace detail

Communicator fromGloo(const std::shared_ptr<::gloo::Context>& context, const Options& options) {
  using namespace detail;
  if (!context) {
    refuse("fromGloo: the context is null");
  }
  checkRankCount(context->size);
  if (connectsLazily(*context)) {
    refuse("fromGloo: the device must come from CreateDevice, not CreateLazyDevice");
  }
  bool connected = false;  // From then on, the transport tells the others of a failure.
  const auto connect = [&](Settings& settings) {
    settings.timeout = settings.timeout.value_or(context->getTimeout());
    const BorrowedTimeout timeout(*context, *settings.timeout);
    PeerWatch watch(*context);
    const SendBufferGuard guard(*context);
    auto transport = connectWatching(watch, context->rank, settings.glooSyncPairs,
                                     [context] { return copyOf(context); });
    connected = true;
    return transport;
  };
  try {
    return Adapter::create(connect, options);
  } catch (...) {
    Error error = currentError(context->rank);
    if (!connected && error.code() == ErrorCode::system) {
      closeConnections(*context);
    }
    throw std::move(error);
  }
}

}  // namespace allfold
