// The planner's cost model. Times are in nanoseconds. The model uses only correctly rounded
// operations, so under DefaultFloatModes all ranks compute the same costs.
#pragma once

#include "base/link.h"
#include "schedule/handshake_pattern.h"
#include "schedule/program.h"

namespace allfold::detail {

struct Prices {
  explicit Prices(Link link);

  /// The time of a round in which a rank sends and receives the given numbers of messages, while
  /// its host's link carries `bytes`.
  double ofRound(double sends, double receives, double bytes) const;

  /// The time of a handshake round in which a rank sends and receives `messages` messages of
  /// `bytes` each.
  double ofHandshakeRound(double messages, size_t bytes) const;

  double latency;
  double overhead;
  double wireByte;
  double socketByte;  // The part of a byte's time that is the ranks' own work.
  bool sharesCores;
  bool isSlow;
};

/// The extra time that the handshake takes if it carries the data of the call that `load`
/// describes.
double costOfCarrying(const HandshakePattern& handshake, const HandshakePattern::Load& load,
                      const Topology& topology, const Prices& prices);

/// Models the traffic of a program between hosts, for any number of handlers and rails (see
/// ButterflyShape). The traffic is taken from the schedules of a few hosts, as if each host had one
/// rank.
class ProgramCost {
 public:
  /// `hosts` is Topology::apart() for the hosts of `topology`.
  ProgramCost(const ProgramKey& key, const Topology& topology, const Topology& hosts);

  struct Segments {
    size_t count;  // The most elements of each block in one segment.
    double time;   // The time of the whole call, without its handshake.
  };

  /// Returns the fastest way to cut blocks of `count` elements into segments. Its time is infinite
  /// if the shape has too many rails for so few elements.
  Segments cut(size_t count, const ButterflyShape& shape, const Prices& prices) const;

 private:
  /// The traffic of a round. Each figure is the maximum over the sampled hosts. Bytes are per
  /// element of a block.
  struct Traffic {
    double sends = 0;
    double receives = 0;
    double bytes = 0;  // In the busier direction.
    double share = 0;  // The fraction of the data that one message carries.
  };

  /// How many of a host's ranks share a round's messages.
  struct Spread {
    double senders;
    double receivers;
    double cuts;  // The number of pieces that each message is cut into.
  };

  void add(const Schedule& schedule, size_t foldingRounds, double leavingBytes);

  Spread spreadOf(const Traffic& round, const ButterflyShape& shape) const;
  double lengthThatFits(const ButterflyShape& shape) const;
  double timeOnHost(double length, const ButterflyShape& shape) const;
  double timeOf(double count, double segments, const ButterflyShape& shape,
                const Prices& prices) const;

  ProgramKey key_;
  double perHost_;
  double hosts_;
  double blocks_;  // The number of blocks that a segment has a part of.
  double units_ = 1;
  double scratchBytes_ = 0;  // For each element of a block.
  std::vector<Traffic> rounds_;
  Traffic total_;  // The sum over all rounds, on the busiest host.
};

}  // namespace allfold::detail
