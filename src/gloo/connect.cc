// fromGloo(): a private context, and the transport that all ranks can use on it.
#include <allfold/gloo.h>

#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

#include "base/signals.h"
#include "comm/adapter.h"
#include "gloo/io_thread.h"
#include "gloo/pairs.h"
#include "gloo/tcp_members.h"

namespace allfold {
namespace detail {
namespace {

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
  } catch (const Error&) {
    PeerWatch(context).linger();
    context.closeConnections();  // Stops the I/O thread before the buffers go.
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

/// The steps of set-up that block inside Gloo.
struct Setup {
  std::shared_ptr<::gloo::Context> callers;
  bool syncPairs;
  std::shared_ptr<::gloo::Context> own{};
  std::promise<std::unique_ptr<Transport>> transport{};

  // Sync mode cannot be undone and a timeout closes pairs, so neither may touch the caller's
  // context.
  void run() try {
    becomeBackgroundThread();
    blockSigpipeOnIoThread(*callers);
    // An ibverbs pair never forgets a buffer, so short-lived ones are for TCP only.
    const bool isTcp = tcpPairOf(*callers, (callers->rank + 1) % callers->size) != nullptr;
    if (isTcp) {  // Waits for a late rank here, since new pairs may have a much shorter timeout.
      leastOfAll(*callers, callers->nextSlot(), 0);
    }
    own = ::gloo::rendezvous::ContextFactory(callers).makeContext(callers->getDevice());
    const size_t pieceBytes =
        isTcp ? leastOfAll(*own, kTermsSlot, syncPairs ? prepareSockets(*own) : 0) : 0;
    transport.set_value(pieceBytes > 0 ? makeSyncTransport(own, pieceBytes)
                                       : makeStagedTransport(own));
  } catch (...) {
    transport.set_exception(std::current_exception());
  }
};

// Gloo waits for a dead rank to connect until the timeout, and nothing ends that wait. So it waits
// on another thread, which is left behind if a rank is lost.
std::unique_ptr<Transport> connectWatching(const std::shared_ptr<::gloo::Context>& context,
                                           bool syncPairs) {
  PeerWatch watch(*context);
  const SendBufferGuard guard(*context);
  const auto setup = std::make_shared<Setup>(Setup{context, syncPairs});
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
  } catch (const std::exception& error) {
    watch.linger();
    const std::string reason = concat("cannot connect the ranks over Gloo: ", reasonOf(error));
    throw isTimeout(error) ? Error(ErrorCode::timeout, reason)
                           : watch.explain({ErrorCode::remote, reason});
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
}  // namespace detail

Communicator fromGloo(const std::shared_ptr<::gloo::Context>& context, const Options& options) {
  if (!context) {
    detail::refuse("fromGloo: the context is null");
  }
  detail::checkRankCount(context->size);
  if (detail::connectsLazily(*context)) {
    detail::refuse("fromGloo: the device must come from CreateDevice, not CreateLazyDevice");
  }
  const auto connect = [&](detail::Settings& settings) {
    settings.timeout = settings.timeout.value_or(context->getTimeout());
    const detail::BorrowedTimeout timeout(*context, *settings.timeout);
    return detail::connectWatching(context, settings.glooSyncPairs);
  };
  return detail::Adapter::create(connect, options);
}

}  // namespace allfold
