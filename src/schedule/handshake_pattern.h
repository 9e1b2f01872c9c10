// Who talks to whom in the handshake between hosts, and how much of a call fits its messages.
//
// It is Bruck's pattern, which takes any number of hosts. Before a round, each host has heard of so
// many `known` hosts, from itself on. It sends to the hosts 1, 2 ... radix - 1 times that far
// before it, and hears from those that far after it.
//
// Where the radices multiply to exactly the number of hosts, distances are added digit by digit,
// with no carry. The hosts that one has heard of are then an aligned group, whose values fold into
// fewer subtrees, and it sends to the same hosts that it hears from, so half as many connections
// are needed and TCP's acknowledgements travel with the data.
#pragma once

#include <vector>

#include "base/link.h"
#include "call/call.h"
#include "topology/topology.h"

namespace allfold::detail {

class HandshakePattern {
 public:
  /// Of a message, beside its values; and of each value in it.
  static constexpr size_t kHeaderBytes = 68;
  static constexpr size_t kLabelBytes = 8;

  struct Round {
    int known;
    int radix;

    bool operator==(const Round&) const = default;
  };

  /// What a call would put in the handshake.
  struct Load {
    Load(Collective collective, Mode mode, size_t count, size_t elementSize, size_t partialSize);
    Load(const Call& call, const Reducer& reducer, Mode mode);

    const Pattern& pattern;
    bool anyOrder;
    size_t blockBytes;
    size_t partialBytes;           // Of a block.
    size_t totalBytes = SIZE_MAX;  // Of the blocks that are gathered.
  };

  /// The one that takes the least time on `link`.
  HandshakePattern(const Topology& topology, Link link);

  std::span<const Round> rounds() const { return rounds_; }

  /// The product of the radices, which is the number of hosts or a little more.
  int reach() const { return reach_; }

  /// The host that is `distance` after or before another, and the distance that leads to one.
  int after(int host, int distance) const { return shifted(host, distance, 1); }
  int before(int host, int distance) const { return shifted(host, distance, -1); }
  int distance(int from, int to) const { return before(to, from); }

  /// Of one message.
  size_t capacity() const { return capacity_; }

  /// The ranks that `rank` exchanges messages with. Each of them names it in turn.
  std::vector<int> peersOf(int rank) const;

  /// These three are upper limits: of a rank's input, of a round's messages, and of what a host's
  /// first rank passes down.
  size_t inputBytes(const Load& load) const;
  size_t messageBytes(const Load& load, const Round& round) const;
  size_t outcomeBytes(const Load& load) const;

  /// What a round's messages usually have.
  size_t typicalBytes(const Load& load, const Round& round) const;

 private:
  bool isExact() const { return reach_ == topology_->hostCount(); }
  int shifted(int host, int distance, int sign) const;
  size_t bytesOf(const Load& load, const Round& round, size_t (*subtreesIn)(size_t height)) const;

  const Topology* topology_;
  std::vector<Round> rounds_;
  int reach_ = 1;
  size_t capacity_;
};

/// The least radix that reaches `count` in so many levels.
int radixFor(int count, int levels);

}  // namespace allfold::detail
