// Setting Gloo's pairs up, and talking over them.
#pragma once

#include <gloo/common/error.h>
#include <gloo/context.h>
#include <gloo/transport/buffer.h>

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "base/transport.h"
#include "gloo/peer_watch.h"

namespace allfold::detail {

using GlooBuffer = std::unique_ptr<::gloo::transport::Buffer>;

/// The context is private, so its slots are ours.
enum GlooSlot : uint8_t { kTermsSlot, kDataSlot, kReturnSlot };

/// Gloo has one exception type for this and for a lost connection.
inline bool isTimeout(const std::exception& error) {
  const std::string_view text = error.what();
  return text.find("timeout") != std::string_view::npos ||
         text.find("timed out connecting") != std::string_view::npos;
}

/// Inside a catch block: Gloo's exception as an Error that blames `peer`, unless memory ran out.
inline Error errorWith(int peer) noexcept try {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view reason = error.what();
    if (isTimeout(error)) {
      return {ErrorCode::timeout, concat("timed out waiting for rank ", peer, ": ", reason), peer};
    }
    return lostConnection(peer, reason);
  }
} catch (...) {
  return currentError();
}

/// Runs `action`, and throws nothing but Error.
template <typename Action>
void talkTo(int peer, Action action) {
  try {
    action();
  } catch (...) {
    throw errorWith(peer);
  }
}

/// Whether Gloo's I/O thread is now sure to leave the context's buffers alone.
inline bool closeConnections(::gloo::Context& context) noexcept try {
  context.closeConnections();
  return true;
} catch (const std::exception&) {
  return false;
}

/// While it lives, Gloo leaves the send buffers of the context's sockets alone. One short message
/// on a bound buffer would shrink them for good, and the caller's own collectives would crawl.
class SendBufferGuard {
 public:
  explicit SendBufferGuard(::gloo::Context& context);
  SendBufferGuard(const SendBufferGuard&) = delete;
  SendBufferGuard& operator=(const SendBufferGuard&) = delete;
  ~SendBufferGuard();

 private:
  std::vector<std::pair<size_t*, size_t>> saved_;
};

/// Throws unless so many can be opened. Gloo may run out of them on its I/O thread, where that
/// looks like a lost peer, or ends the process.
void checkDescriptors(int count);

/// A transport on new connections among some of the context's ranks.
std::unique_ptr<Transport> connectSubgroup(::gloo::Context& context, const Subgroup& subgroup,
                                           const Settings& settings);

/// The longest write that every socket of the context takes without blocking once it is writable,
/// after enlarging their buffers. 0 unless the pairs are plain TCP, with the members that
/// tcp_members.h expects.
size_t prepareSockets(::gloo::Context& context);

/// Drives TCP pairs from the calling thread. All ranks give the least of their prepareSockets().
std::unique_ptr<Transport> makeSyncTransport(const std::shared_ptr<::gloo::Context>& context,
                                             size_t pieceBytes);

/// Uses only what every Gloo transport with bound buffers has, ibverbs among them.
std::unique_ptr<Transport> makeStagedTransport(const std::shared_ptr<::gloo::Context>& context);

}  // namespace allfold::detail
