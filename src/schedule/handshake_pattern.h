// Which hosts exchange messages in the handshake, and how much of a call's data fits those
// messages. The handshake is the first exchange of every call, in which the ranks compare their
// arguments.
//
// The pattern is Bruck's, which works for any number of hosts. Before a round, each host has the
// data of `known` consecutive hosts, starting with itself. It sends to the hosts that are 1, 2 ...
// radix - 1 times `known` before it, and receives from the hosts that are equally far after it.
//
// If the radices multiply to exactly the number of hosts, distances are added digit by digit, with
// no carry. That has two benefits. The hosts that a host knows form an aligned group, whose values
// fold into fewer subtrees. And a host sends to the same hosts that it receives from, so half as
// many connections are needed, and TCP's acknowledgements travel with the data.
#pragma once

#include <vector>

#include "base/link.h"
#include "call/call.h"
#include "topology/topology.h"

namespace allfold::detail {

class HandshakePattern {
 public:
  /// The size of a message's header, and of the label on each value in the message.
  static constexpr size_t kHeaderBytes = 68;
  static constexpr size_t kLabelBytes = 8;

  struct Round {
    int known;
    int radix;

    bool operator==(const Round&) const = default;
  };

  /// The data that a call would send in the handshake.
  struct Load {
    Load(Collective collective, Mode mode, size_t count, size_t elementSize, size_t partialSize);
    Load(const Call& call, const Reducer& reducer, Mode mode);

    const Pattern& pattern;
    bool anyOrder;
    size_t blockBytes;
    size_t partialBytes;           // The size of a block of partial results.
    size_t totalBytes = SIZE_MAX;  // The size of all gathered blocks, if their counts differ.
  };

  /// Chooses the pattern that takes the least time on `link`.
  HandshakePattern(const Topology& topology, Link link);

  std::span<const Round> rounds() const { return rounds_; }

  /// The product of the radices, which is the number of hosts or a little more.
  int reach() const { return reach_; }

  /// after() and before() return the host that is `distance` away from `host`. distance() returns
  /// how far `to` is after `from`.
  int after(int host, int distance) const { return shifted(host, distance, 1); }
  int before(int host, int distance) const { return shifted(host, distance, -1); }
  int distance(int from, int to) const { return before(to, from); }

  /// The most bytes that one message can hold.
  size_t capacity() const { return capacity_; }

  /// The ranks that `rank` exchanges messages with. The relation is symmetric.
  std::vector<int> peersOf(int rank) const;

  /// Upper limits on the sizes of a rank's input, of each message in a round, and of the outcome
  /// that a host's first rank passes to the host's other ranks.
  size_t inputBytes(const Load& load) const;
  size_t messageBytes(const Load& load, const Round& round) const;
  size_t outcomeBytes(const Load& load) const;

  /// The usual size of a message in `round`, for the cost model.
  size_t typicalBytes(const Load& load, const Round& round) const;

 private:
  bool reachesEachHostOnce() const { return reach_ == topology_->hostCount(); }
  int shifted(int host, int distance, int sign) const;
  size_t bytesOf(const Load& load, const Round& round, size_t (*subtreesIn)(size_t height)) const;

  const Topology* topology_;
  std::vector<Round> rounds_;
  int reach_ = 1;
  size_t capacity_;
};

/// The smallest radix whose power `levels` is at least `count`.
int radixFor(int count, int levels);

}  // namespace allfold::detail
