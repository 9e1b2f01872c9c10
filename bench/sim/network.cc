#include "sim/network.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace bench::sim {
namespace {

// The number of packets into which a message is cut if it crosses a shared link: a host's link that
// several ranks use, or a rack's link. There are fewer if they would be shorter than Ethernet's.
constexpr size_t kPacketsOnHostLink = 8;
constexpr size_t kPacketsOnRackLink = 32;
constexpr size_t kLeastPacketBytes = 1500;

}  // namespace

Network::Network(const Cluster& cluster) : cluster_(cluster), hosts_(cluster.hosts.size()) {
  for (const int host : cluster.hostsOfRanks()) {
    ranks_.push_back({host});
  }
  racks_.resize(static_cast<size_t>(rackOf(static_cast<int>(ranks_.size()) - 1)) + 1);
}

int Network::rackOf(int rank) const {
  return cluster_.rackSize > 0 ? ranks_[static_cast<size_t>(rank)].host / cluster_.rackSize : 0;
}

void Network::schedule(double time, Kind kind, int subject, bool isLast, size_t bytes,
                       double tailTime) {
  events_.push({time, ++order_, kind, isLast, subject, bytes, tailTime});
}

void Network::run(const std::function<void(int)>& resume) {
  now_ = 0;
  bytes_ = 0;
  std::ranges::fill(racks_, Rack{});
  for (Host& host : hosts_) {
    host.receivesUntil = 0;
  }
  for (int index = 0; std::cmp_less(index, ranks_.size()); ++index) {
    Rank& rank = rankAt(index);
    rank.clock = 0;
    rank.posted = rank.sent = 0;
    wake(index);
  }
  while (!events_.empty()) {
    const Event event = events_.top();
    events_.pop();
    now_ = event.time;
    switch (event.kind) {
      case Kind::resume:
        resume(event.subject);
        break;
      case Kind::post:
        post(event.subject);
        break;
      case Kind::linkFree:
        endPacket(event.subject);
        break;
      default:
        forward(event);
    }
  }
}

double Network::finishTime() const {
  return std::ranges::max_element(ranks_, {}, &Rank::clock)->clock;
}

Traffic Network::traffic() const {
  Traffic traffic{0, bytes_};
  for (const Rank& rank : ranks_) {
    traffic.messages += rank.posted;
    traffic.mostMessages = std::max(traffic.mostMessages, rank.posted);
  }
  return traffic;
}

uint64_t Network::send(int rank, std::span<const Transfer> transfers) {
  Rank& own = rankAt(rank);
  for (const auto& [peer, bytes, data] : transfers) {
    if (unusedMessages_.empty()) {
      unusedMessages_.push_back(static_cast<int>(messages_.size()));
      messages_.emplace_back();
    }
    const int message = unusedMessages_.back();
    unusedMessages_.pop_back();
    messageAt(message) = {rank, peer, bytes, bytes, {data, data + (data != nullptr ? bytes : 0)}};
    if (rankAt(peer).host == own.host) {
      schedule(own.clock, Kind::arrive, message, true, 0, own.clock);
      continue;
    }
    own.clock += cluster_.overhead;
    ++own.posted;
    bytes_ += bytes;
    schedule(own.clock, Kind::post, message);
  }
  return own.posted;
}

void Network::post(int message) {
  const int rank = messageAt(message).from;
  Rank& sender = rankAt(rank);
  std::deque<int>& senders = hosts_[static_cast<size_t>(sender.host)].senders;
  sender.outbox.push(message);
  if (sender.outbox.size() == 1) {
    senders.push_back(rank);
    if (senders.size() == 1) {
      startPacket(sender.host);
    }
  }
}

void Network::startPacket(int host) {
  const int number = rankAt(hosts_[static_cast<size_t>(host)].senders.front()).outbox.front();
  Message& message = messageAt(number);
  const bool staysInRack = rackOf(message.from) == rackOf(message.to);
  const size_t packets = !staysInRack                                    ? kPacketsOnRackLink
                         : cluster_.hosts[static_cast<size_t>(host)] > 1 ? kPacketsOnHostLink
                                                                         : 1;
  const size_t bytes =
      std::min(message.unsent, std::max(message.bytes / packets + 1, kLeastPacketBytes));
  message.unsent -= bytes;
  const double end = now_ + static_cast<double>(bytes) * cluster_.byteTime;
  schedule(end, Kind::linkFree, host);
  schedule(now_ + cluster_.latency, staysInRack ? Kind::arrive : Kind::leaveRack, number,
           message.unsent == 0, bytes, end + cluster_.latency);
  hosts_[static_cast<size_t>(host)].endsMessage = message.unsent == 0;
}

void Network::endPacket(int host) {
  auto& [senders, endsMessage, receivesUntil] = hosts_[static_cast<size_t>(host)];
  const int rank = senders.front();
  Rank& sender = rankAt(rank);
  senders.pop_front();
  if (endsMessage) {
    sender.outbox.pop();
    ++sender.sent;
    if (sender.awaited == kOwnSends) {
      sender.awaited = kNobody;
      schedule(now_, Kind::resume, rank);
    }
  }
  if (!sender.outbox.empty()) {
    senders.push_back(rank);
  }
  if (!senders.empty()) {
    startPacket(host);
  }
}

// Handles a packet whose first byte has reached the next link on its path.
void Network::forward(Event packet) {
  Message& message = messageAt(packet.subject);
  Rank& receiver = rankAt(message.to);
  const auto cross = [&](double& busyUntil, double byteTime) {
    packet.time = std::max(packet.time, busyUntil);
    busyUntil = packet.time + static_cast<double>(packet.bytes) * byteTime;
    packet.tailTime = std::max(packet.tailTime, busyUntil);
  };
  if (packet.kind != Kind::arrive) {
    const bool leaves = packet.kind == Kind::leaveRack;
    Rack& rack = racks_[static_cast<size_t>(rackOf(leaves ? message.from : message.to))];
    cross(leaves ? rack.sendsUntil : rack.receivesUntil,
          cluster_.byteTime * cluster_.oversubscription / cluster_.rackSize);
    schedule(packet.time, leaves ? Kind::enterRack : Kind::arrive, packet.subject, packet.isLast,
             packet.bytes, packet.tailTime);
    return;
  }
  if (rankAt(message.from).host != receiver.host) {
    cross(hosts_[static_cast<size_t>(receiver.host)].receivesUntil, cluster_.byteTime);
  }
  if (packet.isLast) {
    message.arrival = packet.tailTime;
    receiver.inbox.emplace(message.from, packet.subject);
    if (receiver.awaited == message.from) {
      receiver.awaited = kNobody;
      schedule(now_, Kind::resume, message.to);
    }
  }
}

// A waiting rank handles each message as it arrives. So its clock stays at the start of the wait
// until the batch is complete, and is then advanced through the arrivals in order of time.
bool Network::complete(int rank, Batch& batch) {
  Rank& own = rankAt(rank);
  for (; batch.received < batch.receives.size(); ++batch.received) {
    const auto [peer, bytes, data] = batch.receives[batch.received];
    const auto found = own.inbox.lower_bound(peer);
    if (found == own.inbox.end() || found->first != peer) {
      own.awaited = peer;
      return false;
    }
    Message& message = messageAt(found->second);
    if (message.bytes > bytes) {
      throw std::logic_error("a simulated message is longer than its receive");
    }
    std::ranges::copy(std::exchange(message.data, {}), data);
    if (rankAt(peer).host != own.host) {
      batch.arrivals.push_back(message.arrival);
    }
    unusedMessages_.push_back(found->second);
    own.inbox.erase(found);
  }
  if (own.sent < batch.sends) {
    own.awaited = kOwnSends;
    return false;
  }
  std::ranges::sort(batch.arrivals);
  for (const double arrival : batch.arrivals) {
    own.clock = std::max(own.clock, arrival) + cluster_.overhead;
  }
  own.clock = std::max(own.clock, now_);
  return true;
}

bool Network::mustSleep(int rank) {
  const double clock = rankAt(rank).clock;
  if (clock > now_) {
    schedule(clock, Kind::resume, rank);
  }
  return clock > now_;
}

void Network::wake(int rank) {
  rankAt(rank).clock = now_;
  schedule(now_, Kind::resume, rank);
}

}  // namespace bench::sim
