// A Cluster's network in simulated time, as a queue of events.
//
// A link carries one packet at a time, and passes it on as it comes. A host's ranks take turns on
// its outgoing link. Buffers are endless, so nothing is lost, and no send waits for its receive.
// A message within a host takes no time at all.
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

/// Receives, and with them all of a rank's first `sends` since the start.
struct Batch {
  std::vector<Transfer> receives{};
  uint64_t sends = 0;
  std::vector<double> arrivals{};  // Of the receives from other hosts so far.
  size_t received = 0;
};

/// Of the messages between hosts.
struct Traffic {
  uint64_t messages = 0;
  uint64_t bytes = 0;
  uint64_t mostMessages = 0;  // That one rank sent.
};

class Network {
 public:
  explicit Network(const Cluster& cluster);

  /// Starts at time zero, and calls `resume` for every rank, and then for each whenever it can go
  /// on. It returns when none can.
  void run(const std::function<void(int rank)>& resume);

  /// When the last rank was last busy.
  double finishTime() const;
  Traffic traffic() const;

  // The rest is for the rank that has been resumed. A rank's clock can be ahead of the network's.

  /// Returns the number of sends that the rank has made.
  uint64_t send(int rank, std::span<const Transfer> transfers);

  /// If this is false, the rank is resumed when it is worth asking again.
  bool complete(int rank, Batch& batch);

  /// If its clock is ahead, the rank is resumed at that time, and this is true.
  bool mustSleep(int rank);

  /// For a rank that has waited for something else: it is resumed now.
  void wake(int rank);

 private:
  static constexpr int kNobody = -1;
  static constexpr int kOwnSends = -2;

  enum class Kind : uint8_t { resume, post, linkFree, leaveRack, enterRack, arrive };

  struct Event {
    double time;
    uint64_t order;
    Kind kind;
    bool isLast;  // This and the last two are for a packet.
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
    std::deque<int> senders;   // The first one's packet is on the link.
    bool endsMessage = false;  // Whether that is the last of its message.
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
