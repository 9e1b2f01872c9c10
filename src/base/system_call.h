#pragma once

#include <sys/random.h>

#include <cerrno>
#include <cstdint>

#include "base/errors.h"

namespace allfold::detail {

/// Repeats `call` while signals interrupt it, and throws if it fails.
template <typename Call>
auto systemCall(const char* action, Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) {
    result = call();
  }
  if (result < 0) {
    throw systemError(action, errno);
  }
  return result;
}

inline uint64_t randomNumber() {
  uint64_t number = 0;
  systemCall("get a random number", [&] { return getrandom(&number, sizeof(number), 0); });
  return number;
}

}  // namespace allfold::detail
