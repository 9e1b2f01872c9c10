#include "gloo/pair_transport.h"

namespace allfold::detail {

bool PairTransport::abandon() noexcept {
  if (!std::exchange(abandoned_, true)) {
    watch_.linger();
    signOff();
  }
  return close();
}

bool PairTransport::close() noexcept {
  return closeConnections(*context_);
}

}  // namespace allfold::detail
