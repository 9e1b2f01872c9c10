#include "shm/ring_transport.h"

#include <algorithm>
#include <bit>

#include "reduce/copy.h"

namespace allfold::detail {

RingTransport::RingTransport(const HostGroup& group)
    : Transport(group.index(), group.size()),
      group_(group),
      capacity_(std::bit_floor(HostPart::kRingBytes / static_cast<size_t>(group.size() - 1))),
      queue_(group.size()) {}

std::byte* RingTransport::ring(int from, int to) const {
  return group_.part(from).rings.data() + static_cast<size_t>(to > from ? to - 1 : to) * capacity_;
}

void RingTransport::post(std::span<const Message> sends, std::span<const Message> receives) {
  queue_.push(sends, receives);
  move(Direction::send);
}

bool RingTransport::test() {
  const int peer = queue_.awaited();
  const bool gone = peer != Error::kNoRank && group_.gone(peer);
  for (bool moved = true; moved && queue_.awaited() != Error::kNoRank;) {
    moved = move(Direction::send);
    moved = move(Direction::receive) || moved;
  }
  if (gone && queue_.awaited() == peer) {
    group_.raiseGone(peer);
  }
  return queue_.retire();
}

int RingTransport::awaited() {
  return group_.rankOf(queue_.awaited());
}

void RingTransport::nap(Nanoseconds limit) {
  group_.progress();
  // What moved since the last test() rang no doorbell, since this rank was not yet asleep.
  group_.nap(limit, [&] { return move(Direction::send) || move(Direction::receive); });
}

bool RingTransport::awaitedSharesCore() {
  return group_.sharesCore(queue_.awaited());
}

bool RingTransport::move(Direction direction) {
  bool moved = false;
  queue_.forEachHead(direction, queue_.batches(), true, [&](PendingMessage& message) {
    while (message.left() > 0 && movePiece(direction, message)) {
      moved = true;
    }
  });
  return moved;
}

bool RingTransport::movePiece(Direction direction, PendingMessage& message) {
  constexpr size_t kPieceBytes = 32 * kKiB;  // The reader can start while the writer goes on.
  const bool sending = direction == Direction::send;
  const int from = sending ? rank() : message.peer;
  const int to = sending ? message.peer : rank();
  auto& writtenCounter = group_.part(from).written[static_cast<size_t>(to)].value;
  auto& readCounter = group_.part(to).read[static_cast<size_t>(from)].value;
  const uint64_t written = HostGroup::observe(writtenCounter);
  const uint64_t read = HostGroup::observe(readCounter);
  const uint64_t position = sending ? written : read;
  const size_t offset = position & (capacity_ - 1);
  const size_t available = sending ? capacity_ - (written - read) : written - read;
  const size_t bytes = std::min({message.left(), available, capacity_ - offset, kPieceBytes});
  if (bytes == 0) {
    return false;
  }
  std::byte* shared = ring(from, to) + offset;
  copyBytes(sending ? shared : message.next(), sending ? message.next() : shared, bytes);
  message.done += bytes;
  group_.publish(sending ? writtenCounter : readCounter, position + bytes);
  return true;
}

}  // namespace allfold::detail
