// Finds the latency and the bandwidth between a communicator's hosts, alike on all of its ranks.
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

  /// If the link is `known`, nothing is pinned or measured.
  LinkProbe(const Topology& topology, Transport& network, const WaitPolicy& policy,
            PinnedLink pinned, std::optional<Link> known);

  /// Empty on one host, and otherwise before find(), unless all of it is pinned.
  const std::optional<Link>& link() const { return link_; }
  std::string describe() const;

  /// From any thread: what is pinned, or else this process's last measurement on such a network.
  static Link lastKnown(const Transport& network, PinnedLink pinned);

  /// The ranks that this one measures with: those in its place on the next host and the one before.
  std::vector<int> peers() const;

  /// Collective. It gives up if a rank's program has held the measuring up. It is then due again
  /// after a number of calls that doubles each time.
  /// `connect` runs before it sends anything.
  void find(const Maximum& maximum, const std::function<void()>& connect);
  bool isDue() const { return calls_ >= dueAt_; }
  void countCall() { ++calls_; }

  void leakBuffers() { buffers_.leak(); }

 private:
  /// In each round, so many messages go from each of a host's first `ranks` to the next host.
  struct Traffic {
    size_t ranks;
    size_t messages;
    size_t bytes;
    bool fromFirstHostOnly = false;
  };

  /// In nanoseconds. A round's further messages add only their overhead.
  struct SmallRounds {
    uint32_t single = Link::kMostLatency;
    uint32_t several = Link::kMostLatency;
  };

  /// On the host that is `away` further round the ring, if that has a rank in this one's place.
  std::optional<int> partnerOn(int away) const;

  Link recall(const Maximum& maximum) const;
  Link measure(const Maximum& maximum);
  void timeSmallRounds(SmallRounds& least, const Maximum& maximum);
  uint32_t measureByteTime(uint32_t latency, const Maximum& maximum);
  bool sharesCores(uint32_t byteTime, const Maximum& maximum);
  void adopt(Link link);

  /// The nanoseconds that one of `rounds` takes this rank.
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
