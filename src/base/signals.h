#pragma once

#include <pthread.h>

#include <csignal>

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

/// Runs `write`, which may write to a broken socket without MSG_NOSIGNAL, and then throws.
template <typename Write>
void withoutSigpipe(Write write) {
  sigset_t pipe;
  sigset_t before;
  sigemptyset(&pipe);
  sigaddset(&pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe, &before);
  try {
    write();
  } catch (...) {
    const timespec now{};
    sigtimedwait(&pipe, nullptr, &now);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    throw;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace allfold::detail
