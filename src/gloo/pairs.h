// Talking over Gloo's pairs.
#pragma once

#include <gloo/common/error.h>
#include <gloo/transport/buffer.h>
#include <gloo/transport/device.h>

#include <future>
#include <memory>
#include <string_view>
#include <thread>
#include <utility>

#include "base/errors.h"
#include "base/signals.h"
#include "base/transport.h"

namespace allfold::detail {

using GlooBuffer = std::unique_ptr<::gloo::transport::Buffer>;

using GlooDevice = std::shared_ptr<::gloo::transport::Device>;

/// allfold's pairs are its own, so these slots cannot collide with the program's.
enum GlooSlot : uint8_t { kDataSlot, kReturnSlot };

/// Tells a timeout from a lost connection by its text, since Gloo throws the same type for both.
inline bool isTimeout(const std::exception& error) {
  const std::string_view text = error.what();
  return text.find("timeout") != std::string_view::npos ||
         text.find("timed out connecting") != std::string_view::npos;
}

/// Call this inside a catch block. It converts Gloo's exception to an Error that blames `peer`,
/// except that std::bad_alloc is this rank's own error.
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

/// Runs `action`, and converts any exception with errorWith().
template <typename Action>
void talkTo(int peer, Action action) {
  try {
    action();
  } catch (...) {
    throw errorWith(peer);
  }
}

/// Runs `step` on another thread while this one calls `check`, because nothing can interrupt Gloo's
/// wait for a dead rank before its timeout. If `check` throws, the thread is detached, so `step`
/// must own all that it uses.
template <typename Step, typename Check>
void runWatched(Step step, Check check) {
  constexpr std::chrono::milliseconds kCheckEvery{10};
  std::packaged_task<void()> task([own = std::move(step)]() mutable {
    becomeBackgroundThread();
    own();
  });
  std::future<void> done = task.get_future();
  std::thread thread(std::move(task));
  try {
    while (done.wait_for(kCheckEvery) != std::future_status::ready) {
      check();
    }
  } catch (...) {
    thread.detach();
    throw;
  }
  thread.join();
  done.get();
}

/// Throws unless `count` more file descriptors can be opened. Otherwise Gloo might run out of them
/// on its I/O thread, where that looks like a lost peer, or ends the process.
void checkDescriptors(int count);

}  // namespace allfold::detail
