#pragma once

#include <pthread.h>

#include <csignal>
#include <cstdint>

namespace allfold::detail {

/// Called at the start of each of the library's own threads. It names the thread and blocks all
/// signals but faults, so that signals sent to the process go to the program's threads.
inline void becomeBackgroundThread() {
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
    sigdelset(&blocked, fault);
  }
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  pthread_setname_np(pthread_self(), "allfold");
}

inline sigset_t onlySigpipe() {
  sigset_t pipe;
  sigemptyset(&pipe);
  sigaddset(&pipe, SIGPIPE);
  return pipe;
}

/// Blocks SIGPIPE on this thread, and returns the previous signal mask.
inline sigset_t blockSigpipe() {
  const sigset_t pipe = onlySigpipe();
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &pipe, &before);
  return before;
}

/// Whether a write that fails always throws. If so, withoutSigpipe() saves the system call that
/// discards a pending SIGPIPE whenever the write returns normally.
enum class FailedWrite : uint8_t { throws, mayPass };

/// Runs `write` with SIGPIPE blocked, and discards any SIGPIPE that it raises. This is for code
/// that may write to a broken socket without MSG_NOSIGNAL.
template <typename Write>
void withoutSigpipe(FailedWrite failure, Write write) {
  const auto restore = [before = blockSigpipe()](bool mayBePending) {
    if (mayBePending) {
      const sigset_t pipe = onlySigpipe();
      const timespec now{};
      sigtimedwait(&pipe, nullptr, &now);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  };
  try {
    write();
  } catch (...) {
    restore(true);
    throw;
  }
  restore(failure == FailedWrite::mayPass);
}

}  // namespace allfold::detail
