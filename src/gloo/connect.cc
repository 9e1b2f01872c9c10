// fromGloo(): a private context, and the transport that all ranks can use on it.
#include <allfold/gloo.h>

#include <gloo/rendezvous/context.h>

#include <algorithm>
#include <vector>

#include "comm/adapter.h"
#include "gloo/pairs.h"

namespace allfold {
namespace detail {
namespace {

// Sync mode cannot be undone and a timeout closes pairs, so neither may touch the caller's context.
std::shared_ptr<::gloo::Context> duplicate(const std::shared_ptr<::gloo::Context>& context,
                                           std::chrono::milliseconds timeout) {
  // New pairs copy their timeout from the old context.
  const std::chrono::milliseconds original = context->getTimeout();
  context->setTimeout(timeout);
  try {
    const SendBufferGuard guard(*context);
    auto copy = ::gloo::rendezvous::ContextFactory(context).makeContext(context->getDevice());
    context->setTimeout(original);
    return copy;
  } catch (const std::exception& error) {
    context->setTimeout(original);
    throw Error(ErrorCode::remote, concat("cannot connect the ranks over Gloo: ", error.what()));
  }
}

/// The least of all ranks' values.
uint64_t leastOfAll(::gloo::Context& context, uint64_t own) {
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
      in[peer] = pair.createRecvBuffer(kTermsSlot, &values[peer], sizeof(own));
      out[peer] = pair.createSendBuffer(kTermsSlot, &own, sizeof(own));
      out[peer]->send();
    });
    withEachPeer([&](::gloo::transport::Pair& /*pair*/, size_t peer) {
      in[peer]->waitRecv();
      out[peer]->waitSend();
    });
  } catch (const Error&) {
    context.closeConnections();  // Stops the I/O thread before the buffers go.
    throw;
  }
  return std::ranges::min(values);
}

}  // namespace
}  // namespace detail

Communicator fromGloo(const std::shared_ptr<::gloo::Context>& context, const Options& options) {
  if (!context) {
    detail::refuse("fromGloo: the context is null");
  }
  const auto connect = [&](detail::Settings& settings) {
    settings.timeout = settings.timeout.value_or(context->getTimeout());
    const auto own = detail::duplicate(context, *settings.timeout);
    const size_t pieceBytes =
        detail::leastOfAll(*own, settings.glooSyncPairs ? detail::prepareSockets(*own) : 0);
    return pieceBytes > 0 ? detail::makeSyncTransport(own, pieceBytes)
                          : detail::makeStagedTransport(own);
  };
  return detail::Adapter::create(connect, options);
}

}  // namespace allfold
