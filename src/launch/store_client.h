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
  /// A timeout of zero never passes.
  explicit Deadline(std::chrono::milliseconds timeout) : timeout_(timeout) {}

  std::chrono::milliseconds timeout() const { return timeout_; }
  bool hasPassed() const { return timeout_.count() > 0 && Clock::now() - start_ > timeout_; }

  /// Sleeps between two polls of the store. The longer the wait has been, the longer the sleep.
  void pause() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::chrono::milliseconds timeout_;
  Clock::time_point start_ = Clock::now();
};

/// Every request throws ErrorCode::remote if the server has gone, and ErrorCode::timeout if the
/// server does not answer.
class StoreClient {
 public:
  /// Waits for the server to listen.
  StoreClient(const Launch& launch, const Deadline& deadline);

  /// The local IP address of the connection to the server.
  std::string ownAddress() const;

  void set(const std::string& key, std::string_view value);
  std::optional<std::string> find(const std::string& key);

  /// Counters start at 0, and are separate from the values of set(). Both return the resulting
  /// count.
  int64_t increment(const std::string& key) { return add(key, 1); }
  int64_t count(const std::string& key) { return add(key, 0); }

 private:
  int64_t add(const std::string& key, int64_t amount);
  void write(std::string_view bytes);
  void read(void* to, size_t bytes);

  /// Waits until the socket is ready for `event`, calls `move`, and returns the bytes that it
  /// moved.
  template <typename Move>
  size_t transfer(short event, Move move);

  template <typename T>
  T read() {
    T value{};
    read(&value, sizeof(value));
    return value;
  }

  std::string where_;  // Names the store in error messages.
  std::chrono::milliseconds timeout_;
  Descriptor socket_;
};

}  // namespace allfold::detail
