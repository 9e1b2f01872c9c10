// A Cluster's network in simulated time, as a queue of events.
//
// A link carries one packet at a time, and forwards it as it arrives (cut-through). A host's ranks
// take turns on its outgoing link. Buffers are unbounded, so nothing is lost, and no send waits for
// its receive. A message within a host takes no time at all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <queue>
#include <span>

#include "sim/cluster.h"

namespace bench::sim {

struct Transfer {
  int peer;
  size_t bytes;
  std::byte* data = nullptr;  // Null if only the time counts.
};

/// Transfers that a rank waits for together. A batch is complete once its receives have arrived,
/// and the rank's first `sends` sends, counted from the start of the run, have left the host.
struct Batch {
  std::vector<Transfer> receives{};
  uint64_t sends = 0;
  std::vector<double> arrivals{};  // The arrival times so far of the messages from other hosts.
  size_t received = 0;
};

/// Counts only the messages between hosts.
struct Traffic {
  uint64_t messages = 0;
  uint64_t bytes = 0;
  uint64_t mostMessages = 0;  // The most messages that any one rank sent.
};

class Network {
 public:
  explicit Network(const Cluster& cluster);

  /// Runs the simulation from time zero. Calls `resume` once for every rank, and again whenever a
  /// waiting rank can go on. Returns when no rank can.
  void run(const std::function<void(int rank)>& resume);

  /// The time at which the last rank finished its work.
  double finishTime() const;
  Traffic traffic() const;

  // The functions below are called while a rank has been resumed. Each rank has a clock of its own,
  // which can be ahead of the network's.

  /// Starts the transfers, and returns how many messages the rank has sent to other hosts so far.
  uint64_t send(int rank, std::span<const Transfer> transfers);

  /// Returns whether the batch is complete. If it is not, the rank is resumed when the transfer
  /// that it waits for has ended, and must ask again.
  bool complete(int rank, Batch& batch);

  /// Returns whether the rank's clock is ahead of the network's. If so, the rank must suspend
  /// itself, and is resumed when the network has caught up.
  bool mustSleep(int rank);

  /// Resumes a rank that was waiting for something other than the network, at the current time.
  void wake(int rank);

 private:
  static constexpr int kNobody = -1;
  static constexpr int kOwnSends = -2;

  enum class Kind : uint8_t { resume, post, linkFree, leaveRack, enterRack, arrive };

  struct Event {
    double time;
    uint64_t order;
    Kind kind;
    bool isLast;  // `isLast`, `bytes` and `tailTime` describe a packet.
    int subject;  // A rank, a host or a message.
    size_t bytes;
    double tailTime;

    bool operator<(const Event& other) const {
      return time != other.time ? time > other.time : order > other.order;
    }
  };

  struct Message {
    int from;
    int to;
    size_t bytes;
    size_t unsent;
    std::vector<std::byte> data;
    double arrival = 0;
  };

  struct Rank {
    int host;
    double clock = 0;
    int awaited = kNobody;
    uint64_t posted = 0;
    uint64_t sent = 0;
    std::queue<int> outbox{};
    std::multimap<int, int> inbox{};  // By sender, oldest first.
  };

  struct Host {
    std::deque<int> senders;   // Ranks with data to send. The first rank's packet is on the link.
    bool endsMessage = false;  // Whether the packet on the link is the last of its message.
    double receivesUntil = 0;
  };

  struct Rack {
    double sendsUntil = 0;
    double receivesUntil = 0;
  };

  void schedule(double time, Kind kind, int subject, bool isLast = false, size_t bytes = 0,
                double tailTime = 0);
  void post(int message);
  void startPacket(int host);
  void endPacket(int host);
  void forward(Event packet);
  int rackOf(int rank) const;

  Rank& rankAt(int rank) { return ranks_[static_cast<size_t>(rank)]; }
  Message& messageAt(int message) { return messages_[static_cast<size_t>(message)]; }

  Cluster cluster_;
  std::vector<Rank> ranks_;
  std::vector<Host> hosts_;
  std::vector<Rack> racks_;
  std::vector<Message> messages_;
  std::vector<int> unusedMessages_;
  std::priority_queue<Event> events_;
  uint64_t order_ = 0;
  double now_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace bench::sim
