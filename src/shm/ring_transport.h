// Messages between the ranks of one host, through a ring buffer for each ordered pair. Schedules
// use it for their rounds within a host. Peers are numbered by their position on the host.
#pragma once

#include "base/message_queue.h"
#include "shm/host_group.h"

namespace allfold::detail {

class RingTransport final : public Transport {
 public:
  explicit RingTransport(const HostGroup& group);

  std::string_view name() const override { return "shared memory"; }
  void post(std::span<const Message> sends, std::span<const Message> receives) override;
  bool test() override;
  int awaited() override;
  bool awaitedSharesCore() override;
  void nap(Nanoseconds limit) override;
  bool abandon() noexcept override { return true; }

 private:
  std::byte* ring(int from, int to) const;
  bool move(Direction direction);
  bool movePiece(Direction direction, PendingMessage& message);

  const HostGroup& group_;
  size_t capacity_;
  MessageQueue queue_;
};

}  // namespace allfold::detail
