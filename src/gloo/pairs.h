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

/// The pairs are private, so their slots are ours.
enum GlooSlot : uint8_t { kDataSlot, kReturnSlot };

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

/// Gloo waits for a dead rank until its timeout, and nothing ends that wait. So `step` runs on
/// another thread, which is left behind if `check` throws. It must own all that it uses.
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

/// Throws unless so many can be opened. Gloo may run out of them on its I/O thread, where that
/// looks like a lost peer, or ends the process.
void checkDescriptors(int count);

}  // namespace allfold::detail
