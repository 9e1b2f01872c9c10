#include "gloo/pair_transport.h"

namespace allfold::detail {

bool PairTransport::abandon(int /*culprit*/) noexcept {
  stopSending();
  return close();
}

void PairTransport::stopSending() noexcept {
  if (!std::exchange(stopped_, true)) {
    watch_.linger();
    signOff();
  }
}

bool PairTransport::close() noexcept {
  return closeConnections(*context_);
}

}  // namespace allfold::detail
