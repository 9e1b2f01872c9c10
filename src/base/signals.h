#pragma once

#include <pthread.h>

#include <csignal>
#include <cstdint>

namespace allfold::detail {

/// For the library's own threads. Signals sent to the process are for the program's.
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

/// On this thread. Returns the mask as it was.
inline sigset_t blockSigpipe() {
  const sigset_t pipe = onlySigpipe();
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &pipe, &before);
  return before;
}

/// Whether a failed write is sure to throw, which saves a system call when it does not.
enum class FailedWrite : uint8_t { throws, mayPass };

/// Runs `write`, which may write to a broken socket without MSG_NOSIGNAL.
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
