// A connection to the store in which the ranks meet.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/descriptor.h"
#include "launch/launcher.h"

namespace allfold::detail {

/// When to stop waiting for other ranks.
class Deadline {
 public:
  /// Zero is never.
  explicit Deadline(std::chrono::milliseconds timeout) : timeout_(timeout) {}

  std::chrono::milliseconds timeout() const { return timeout_; }
  bool hasPassed() const { return timeout_.count() > 0 && Clock::now() - start_ > timeout_; }

  /// Between two looks at the store. The longer the wait has been, the longer it sleeps.
  void pause() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::chrono::milliseconds timeout_;
  Clock::time_point start_ = Clock::now();
};

/// Its calls throw ErrorCode::remote if the server has gone, and ErrorCode::timeout if it is
/// silent.
class StoreClient {
 public:
  /// Waits for the server to listen.
  StoreClient(const Launch& launch, const Deadline& deadline);

  /// This host's address on the way to the server.
  std::string ownAddress() const;

  void set(const std::string& key, std::string_view value);
  std::optional<std::string> find(const std::string& key);

  /// Counters start at 0, and are apart from the values. Both return the count afterwards.
  int64_t increment(const std::string& key) { return add(key, 1); }
  int64_t count(const std::string& key) { return add(key, 0); }

 private:
  int64_t add(const std::string& key, int64_t amount);
  void write(std::string_view bytes);
  void read(void* to, size_t bytes);

  /// Returns how many bytes `move` has moved, once the socket is ready for `event`.
  template <typename Move>
  size_t transfer(short event, Move move);

  template <typename T>
  T read() {
    T value{};
    read(&value, sizeof(value));
    return value;
  }

  std::string where_;  // For errors.
  std::chrono::milliseconds timeout_;
  Descriptor socket_;
};

}  // namespace allfold::detail
