#include "interrupt.h"

#include <atomic>
#include <csignal>

namespace allfold::pytorch {
namespace {

// Relaxed: the count guards no data, and sigaction() orders the handler before any signal.
std::atomic<uint32_t> interruptsSoFar;
std::atomic<void (*)(int)> pythonsHandler;

void countInterrupt(int signal) {
  // Python first, so that KeyboardInterrupt is pending by the time a call ends.
  pythonsHandler.load(std::memory_order_relaxed)(signal);
  interruptsSoFar.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace

void watchInterrupts() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  const auto handler = action.sa_handler;
  // Wrap only the first handler ever seen. A later one might chain to countInterrupt(), and the two
  // would call each other for ever.
  const auto known = pythonsHandler.load(std::memory_order_relaxed);
  if ((action.sa_flags & SA_SIGINFO) == 0 && handler != SIG_DFL && handler != SIG_IGN &&
      (known == nullptr || known == handler)) {
    pythonsHandler.store(handler, std::memory_order_relaxed);
    action.sa_handler = countInterrupt;
    sigaction(SIGINT, &action, nullptr);
  }
}

uint32_t interruptCount() {
  return interruptsSoFar.load(std::memory_order_relaxed);
}

}  // namespace allfold::pytorch
