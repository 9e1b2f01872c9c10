// Measures the latency and the bandwidth between a communicator's hosts. All ranks get the same
// result.
//
// The hosts pass messages round a ring, all at once, and the slowest rank's time counts. The
// process remembers the result, so that other communicators of those ranks need not measure.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/link.h"
#include "base/scratch.h"
#include "base/transport.h"
#include "topology/topology.h"

namespace allfold::detail {

class LinkProbe {
 public:
  /// Collective: replaces each value by its maximum over the ranks.
  using Maximum = std::function<void(std::span<uint32_t> values)>;

  /// If the link is `known`, as in a simulation, `pinned` is ignored and nothing is measured.
  LinkProbe(const Topology& topology, Transport& network, const WaitPolicy& policy,
            PinnedLink pinned, std::optional<Link> known);

  /// Empty on one host. Otherwise it is empty until find() succeeds, unless the link is known or
  /// the settings pin both latency and bandwidth.
  const std::optional<Link>& link() const { return link_; }
  std::string describe() const;

  /// The pinned link, or else this process's last measurement over this kind of transport. Any
  /// thread may call it.
  static Link lastKnown(const Transport& network, PinnedLink pinned);

  /// The ranks that this one measures with: those with its index on the next and the previous host.
  std::vector<int> peers() const;

  /// Collective: reuses an earlier measurement, or makes one. It gives up if any rank's program has
  /// left the call suspended, which would distort the times. isDue() then turns true again after a
  /// number of calls that doubles each time. `connect` runs before the first message is sent.
  void find(const Maximum& maximum, const std::function<void()>& connect);
  bool isDue() const { return calls_ >= dueAt_; }
  void countCall() { ++calls_; }

  void leakBuffers() { buffers_.leak(); }

 private:
  /// In each round, each of a host's first `ranks` sends `messages` of `bytes` to the next host.
  struct Traffic {
    size_t ranks;
    size_t messages;
    size_t bytes;
    bool fromFirstHostOnly = false;
  };

  /// The nanoseconds of a round with one small message, and with several. The further messages add
  /// only their overhead, so the difference measures that.
  struct SmallRounds {
    uint32_t single = Link::kMostLatency;
    uint32_t several = Link::kMostLatency;
  };

  /// The rank with this one's index on the host `away` steps round the ring, if there is one.
  std::optional<int> partnerOn(int away) const;

  Link recall(const Maximum& maximum) const;
  Link measure(const Maximum& maximum);
  void timeSmallRounds(SmallRounds& least, const Maximum& maximum);
  uint32_t measureByteTime(uint32_t latency, const Maximum& maximum);
  bool sharesCores(uint32_t byteTime, const Maximum& maximum);
  void adopt(Link link);

  /// Runs `rounds` of the traffic, and returns this rank's mean time for one, in nanoseconds.
  uint32_t time(const Traffic& traffic, size_t rounds);

  const Topology& topology_;
  Transport& network_;
  const WaitPolicy& policy_;
  PinnedLink pinned_;
  Scratch buffers_;
  std::optional<Link> link_;
  bool reused_ = false;
  std::chrono::milliseconds duration_{};
  uint64_t calls_ = 0;
  uint64_t dueAt_ = 0;
};

}  // namespace allfold::detail
