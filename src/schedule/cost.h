// The planner's model of time, in nanoseconds. It uses only correctly rounded operations, so under
// DefaultFloatModes all ranks find the same.
#pragma once

#include "base/link.h"
#include "schedule/handshake_pattern.h"
#include "schedule/program.h"

namespace allfold::detail {

struct Prices {
  explicit Prices(Link link);

  /// For a rank that sends and receives so many messages, while its host's link carries `bytes`.
  double ofRound(double sends, double receives, double bytes) const;

  /// With so many messages each way, which have `bytes` each.
  double ofHandshakeRound(double messages, size_t bytes) const;

  double latency;
  double overhead;
  double wireByte;
  double socketByte;  // The part of a byte's time that is the ranks' own work.
  bool sharesCores;
  bool isSlow;
};

/// What carrying `load` adds to the handshake.
double costOfCarrying(const HandshakePattern& handshake, const HandshakePattern::Load& load,
                      const Topology& topology, const Prices& prices);

/// The traffic of a program between hosts, whatever its handlers and rails. It is taken from the
/// schedules of a few hosts, as if each had one rank.
class ProgramCost {
 public:
  /// `hosts` is Topology::apart() for the hosts of `topology`.
  ProgramCost(const ProgramKey& key, const Topology& topology, const Topology& hosts);

  struct Segments {
    size_t count;  // The most elements of each block in one.
    double time;   // Of the whole call, without its handshake.
  };

  /// The best way to cut blocks of `count` elements, which may take for ever with too many rails.
  Segments cut(size_t count, const ButterflyShape& shape, const Prices& prices) const;

 private:
  /// On the host that has most of each. Bytes are for each element of a block.
  struct Traffic {
    double sends = 0;
    double receives = 0;
    double bytes = 0;  // In the busier direction.
    double share = 0;  // The part of the data that a message has.
  };

  /// The ranks of a host that a round's messages are spread over.
  struct Spread {
    double senders;
    double receivers;
    double cuts;  // How many messages each of them has in the place of one.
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
  double blocks_;  // That a segment has a part of.
  double units_ = 1;
  double scratchBytes_ = 0;  // For each element of a block.
  std::vector<Traffic> rounds_;
  Traffic total_;  // Of all rounds, on any one host.
};

}  // namespace allfold::detail
