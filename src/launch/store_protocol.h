// The subset of the protocol of torch's TCPStore that allfold speaks. torchrun serves that protocol
// at MASTER_ADDR and MASTER_PORT, so one client works for torchrun's store and for allfold's own.
//
// A request is a Query and its arguments. Numbers have the machine's byte order, and a text is its
// length as a uint64_t and then its bytes.
#pragma once

#include <netdb.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/text.h"

namespace allfold::detail {

enum class Query : uint8_t {
  validate = 0,  // kStoreMagic. It comes first, and has no answer.
  set = 1,       // A key and a value. It has no answer.
  get = 3,       // A key that exists. The answer is its value.
  add = 4,       // A key and an int64_t. The answer is the new sum.
  check = 5,     // A uint64_t and so many keys. The answer is a byte: 0 if all exist.
};

inline constexpr uint32_t kStoreMagic = 0x3C85F7CE;

/// The longest value or request that is accepted. Gloo's addresses for the largest job need far
/// less.
inline constexpr uint64_t kMostStoredBytes = 64 << 20;

template <typename... Parts>
std::string encode(const Parts&... parts) {
  std::string bytes;
  const auto append = [&]<typename T>(const T& part) {
    if constexpr (std::is_convertible_v<T, std::string_view>) {
      bytes += encode(uint64_t{std::string_view(part).size()});
      bytes += part;
    } else {
      bytes.append(reinterpret_cast<const char*>(&part), sizeof(part));
    }
  };
  (append(parts), ...);
  return bytes;
}

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

inline AddressList resolve(const std::string& address, const std::string& port) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(address.c_str(), port.c_str(), &wanted, &found); error != 0) {
    refuse("MASTER_ADDR is '", address, "', which cannot be resolved: ", gai_strerror(error));
  }
  return {found, freeaddrinfo};
}

}  // namespace allfold::detail
