#include "run/link_probe.h"

#include <map>
#include <mutex>

namespace allfold::detail {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint32_t kMostMessages = 4;
constexpr Nanoseconds kMostUnattended = std::chrono::microseconds(200);
constexpr size_t kSmallestMessage = 32 * kKiB;
constexpr size_t kLargestMessage = 2 * kMiB;

/// The process's last measurement over each kind of transport.
class Measurements {
 public:
  static Measurements& all() {
    static Measurements& instance = *new Measurements;  // Calls may come while the process exits.
    return instance;
  }

  Link get(std::string_view transport) {
    const std::scoped_lock lock(mutex_);
    const auto found = links_.find(transport);
    return found != links_.end() ? found->second : Link{};
  }

  void put(std::string_view transport, Link link) {
    const std::scoped_lock lock(mutex_);
    links_[std::string(transport)] = link;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Link, std::less<>> links_;
};

uint32_t medianOf(std::array<uint32_t, 3> values) {
  std::ranges::sort(values);
  return values[1];
}

}  // namespace

LinkProbe::LinkProbe(const Topology& topology, Transport& network, const WaitPolicy& policy,
                     PinnedLink pinned, std::optional<Link> known)
    : topology_(topology), network_(network), policy_(policy), pinned_(pinned), link_(known) {
  if (!known && pinned.latency != 0 && pinned.byteTime != 0 && topology.hostCount() > 1) {
    adopt({});
  }
}

Link LinkProbe::lastKnown(const Transport& network, PinnedLink pinned) {
  return pinned.byteTime != 0 ? Link::typical(pinned.latency, pinned.byteTime)
                              : Measurements::all().get(network.name());
}

std::string LinkProbe::describe() const {
  if (!link_) {
    return "";
  }
  const auto origin = [&](uint32_t pinned) {
    return pinned != 0 ? " (pinned)" : reused_ ? " (reused)" : " (measured)";
  };
  return concat("bandwidth ", bandwidthText(link_->byteTime), origin(pinned_.byteTime),
                ", latency ", latencyText(link_->latency), origin(pinned_.latency), " of which ",
                latencyText(link_->overhead), " is overhead",
                duration_.count() > 0 ? concat("; measuring took ", duration_.count(), " ms") : "");
}

std::optional<int> LinkProbe::partnerOn(int away) const {
  const int host = (topology_.hostOf(network_.rank()) + away) % topology_.hostCount();
  const auto index = static_cast<size_t>(topology_.indexOnHost(network_.rank()));
  const std::span<const int> members = topology_.members(host);
  return index < members.size() ? std::optional(members[index]) : std::nullopt;
}

std::vector<int> LinkProbe::peers() const {
  std::vector<int> partners;
  for (const int away : {1, topology_.hostCount() - 1}) {
    if (const std::optional<int> partner = partnerOn(away)) {
      partners.push_back(*partner);
    }
  }
  return partners;
}

void LinkProbe::find(const Maximum& maximum, const std::function<void()>& connect) {
  const Nanoseconds unattended = policy_.unattended;
  const auto wasHeldUp = [&] {
    uint32_t held = policy_.unattended - unattended > kMostUnattended ? 1 : 0;
    maximum({&held, 1});
    return held != 0;
  };
  const Link known = recall(maximum);
  reused_ = known.latency != 0 && (known.byteTime != 0 || pinned_.byteTime != 0);
  if (reused_) {
    adopt(known);
    return;
  }
  dueAt_ = 2 * calls_ + 1;
  if (wasHeldUp()) {
    return;
  }
  connect();
  const Clock::time_point start = Clock::now();
  const Link measured = measure(maximum);
  if (!wasHeldUp()) {
    duration_ = std::chrono::ceil<std::chrono::milliseconds>(Clock::now() - start);
    Measurements::all().put(network_.name(), measured);
    adopt(measured);
  }
}

void LinkProbe::adopt(Link link) {
  if (pinned_.byteTime != 0) {
    link.byteTime = pinned_.byteTime;
    // The pinned bandwidth is the limit, even if an earlier measurement found that the cores are.
    link.sharesCores = false;
  }
  link_ = pinned_.latency != 0 ? Link::typical(pinned_.latency, link.byteTime) : link;
}

// Returns the remembered link if all ranks remember exactly the same figures, which means that they
// measured it together. The maximum of the complements gives the minimum.
Link LinkProbe::recall(const Maximum& maximum) const {
  const Link own = Measurements::all().get(network_.name());
  std::array<uint32_t, 7> all{own.latency,
                              own.overhead,
                              own.byteTime,
                              ~own.latency,
                              ~own.overhead,
                              ~own.byteTime,
                              own.sharesCores ? 1U : 0U};
  maximum(all);
  const bool areAlike = Link{all[0], all[1], all[2]} == Link{~all[3], ~all[4], ~all[5]};
  return areAlike ? Link{all[0], all[1], all[2], all[6] != 0} : Link{};
}

// The latency is measured both before and after the bandwidth, because ranks that have just started
// may still share a core.
Link LinkProbe::measure(const Maximum& maximum) {
  const bool sendsLarge = pinned_.byteTime == 0 && topology_.indexOnHost(network_.rank()) == 0;
  std::memset(buffers_.reserve(sendsLarge ? 2 * kLargestMessage : kKiB), 0, kKiB);
  SmallRounds least;
  timeSmallRounds(least, maximum);
  const uint32_t byteTime = pinned_.byteTime == 0 ? measureByteTime(least.single, maximum) : 0;
  const bool shares = byteTime != 0 && sharesCores(byteTime, maximum);
  timeSmallRounds(least, maximum);
  buffers_ = {};
  // If more messages seemed to take no longer, the noise is greater than their overhead.
  const uint32_t overhead = shares ? least.single
                            : least.several > least.single
                                ? (least.several - least.single) / (kMostMessages - 1)
                                : Link::typical(least.single, byteTime).overhead;
  return {least.single, std::clamp<uint32_t>(overhead, 1, least.single), byteTime, shares};
}

// Detects hosts whose links are limited by the cores of one shared machine: one host that sends
// alone is then several times as fast as when all send. The message is too long for a rate
// limiter's burst to have the same effect.
bool LinkProbe::sharesCores(uint32_t byteTime, const Maximum& maximum) {
  constexpr int kLeastHosts = 6;
  constexpr uint64_t kLeastSpeedup = 2;
  constexpr uint32_t kSlowestByteTime = 100'000;  // A slower link would take over 0.2 s to test.
  if (topology_.hostCount() < kLeastHosts || byteTime > kSlowestByteTime) {
    return false;
  }
  uint32_t hasOwnCore = policy_.oversubscribed ? 0 : 1;
  maximum({&hasOwnCore, 1});
  if (hasOwnCore != 0) {
    return false;
  }
  if (topology_.indexOnHost(network_.rank()) == 0) {
    std::memset(buffers_.data(), 0, kLargestMessage);
  }
  const Traffic alone{1, 1, kLargestMessage, true};
  std::array times{time(alone, 1), time(alone, 1)};
  maximum(times);
  return kLeastSpeedup * 1000 * std::ranges::min(times) < uint64_t{byteTime} * kLargestMessage;
}

// All ranks take part, since they compete for cores in a real call too. The least time counts,
// because noise only adds time.
void LinkProbe::timeSmallRounds(SmallRounds& least, const Maximum& maximum) {
  constexpr size_t kTurns = 3;
  constexpr size_t kRounds = 4;
  std::array<uint32_t, 2 * kTurns> times{};
  for (size_t turn = 0; turn < kTurns; ++turn) {
    times[2 * turn] = time({SIZE_MAX, kMostMessages, sizeof(uint64_t)}, kRounds);
    times[2 * turn + 1] = time({SIZE_MAX, 1, sizeof(uint64_t)}, kRounds);
  }
  maximum(times);
  for (size_t turn = 0; turn < kTurns; ++turn) {
    least.several = std::min(least.several, times[2 * turn]);
    least.single = std::clamp<uint32_t>(times[2 * turn + 1], 1, least.single);
  }
}

// The message doubles in size until it lasts long enough to time. By then TCP's window is open, and
// a rate limiter has spent its burst. Any pause lets the burst grow back, so the result is the
// median of three more messages.
uint32_t LinkProbe::measureByteTime(uint32_t latency, const Maximum& maximum) {
  const uint64_t longEnough = std::max<uint64_t>(1'500'000, uint64_t{6} * latency);
  const auto slowest = [&](uint32_t own) {
    maximum({&own, 1});
    return own;
  };
  const bool sends = topology_.indexOnHost(network_.rank()) == 0;
  for (size_t bytes = kSmallestMessage;; bytes *= 2) {
    if (sends) {
      std::memset(buffers_.data(), 0, 2 * bytes);  // Also maps the pages.
    }
    const uint32_t first = slowest(time({1, 1, bytes}, 1));
    const bool isLast = bytes == kLargestMessage;
    if (first < 2 * longEnough && !isLast) {
      continue;
    }
    const Traffic traffic{1, 1, first < 2 * longEnough ? bytes : bytes / 2};
    if (const uint64_t each =
            slowest(medianOf({time(traffic, 1), time(traffic, 1), time(traffic, 1)}));
        each >= longEnough / 2 || isLast) {
      // Subtract the latency only from a short time. A rate limiter makes up for the
      // latency, so where that is a small part of the time, it is safer left in.
      const uint64_t sending =
          each - (each < longEnough / 2 ? std::min<uint64_t>(latency, each / 2) : 0);
      return static_cast<uint32_t>(
          std::clamp<uint64_t>(1000 * sending / traffic.bytes, 1, Link::kMostByteTime));
    }
  }
}

uint32_t LinkProbe::time(const Traffic& traffic, size_t rounds) {
  const bool takesPart = std::cmp_less(topology_.indexOnHost(network_.rank()), traffic.ranks);
  std::array<Message, size_t{2} * kMostMessages> messages{};
  const auto messagesWith = [&](std::optional<int> peer, size_t first) {
    const size_t count = takesPart && peer ? traffic.messages : 0;
    for (size_t at = first; at < first + count; ++at) {
      messages[at] = {peer.value_or(0), buffers_.data() + at * traffic.bytes, traffic.bytes, false,
                      true};
    }
    return std::span(messages).subspan(first, count);
  };
  const int host = topology_.hostOf(network_.rank());
  const bool all = !traffic.fromFirstHostOnly;
  const std::span sends = messagesWith(all || host == 0 ? partnerOn(1) : std::nullopt, 0);
  const std::span receives = messagesWith(
      all || host == 1 ? partnerOn(topology_.hostCount() - 1) : std::nullopt, traffic.messages);
  const auto start = Clock::now();
  for (size_t round = 0; round < rounds && (!sends.empty() || !receives.empty()); ++round) {
    network_.post(sends, receives);
    network_.wait(policy_);
  }
  const auto total = Nanoseconds(Clock::now() - start).count();
  return static_cast<uint32_t>(std::min<uint64_t>(total / rounds, UINT32_MAX));
}

}  // namespace allfold::detail
