#include "comm/rendezvous.h"

#include <allfold/reduce.h>

#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <numeric>
#include <unordered_map>

#include "base/digest.h"
#include "base/limits.h"
#include "comm/adapter.h"
#include "comm/note.h"
#include "shm/layout.h"

namespace allfold::detail {
namespace {

/// Ranks of any two versions must be able to exchange it, so its size and first member are fixed.
struct Hello {
  uint32_t protocol = kProtocol;
  int32_t bcubeBase = 0;
  Mode mode{};
  Algorithm algorithm{};
  uint16_t quotaCores = 0;  // Of its control group, rounded down, plus one. 0 without a quota.
  uint32_t quotaGroup = 0;
  uint64_t machine = 0;
  uint64_t host = 0;  // Ranks with the same value, if not 0, try to share memory.
  uint64_t mailbox = 0;
  uint64_t token = 0;
  cpu_set_t cores{};
  Note refusal;
};
static_assert(sizeof(Hello) == 432 && offsetof(Hello, protocol) == 0);

template <typename T>
std::vector<T> gatherFromAll(Transport& network, const WaitPolicy& policy, const T& own) {
  // Freed only on success: after a failure the transport may still write to it.
  auto* all = new std::vector<T>(static_cast<size_t>(network.size()), own);
  std::vector<Message> sends;
  std::vector<Message> receives;
  const auto of = [&](int rank) { return reinterpret_cast<std::byte*>(all->data() + rank); };
  for (int step = 1; step < network.size(); ++step) {
    const int peer = (network.rank() + step) % network.size();
    sends.push_back({peer, of(network.rank()), sizeof(T)});
    receives.push_back({peer, of(peer), sizeof(T)});
  }
  try {
    network.post(sends, receives);
    network.wait(policy);
  } catch (...) {
    if (network.abandon()) {
      delete all;
    }
    throw;
  }
  return std::move(*std::unique_ptr<std::vector<T>>(all));
}

uint64_t digestOfText(const std::string& text) {
  return digestOf(std::as_bytes(std::span(text)));
}

// A host name proves nothing. Ranks can pass descriptors if they share a kernel and a network
// namespace, and should only if they are the same user.
void locate(Hello& hello, const Settings& settings, std::optional<Mailbox>& mailbox,
            std::string& obstacle) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  hello.machine = digestOfText(boot);
  sched_getaffinity(0, sizeof(hello.cores), &hello.cores);
  if (const CpuQuota quota = cpuQuota(); quota.cores < Communicator::kMaxRanks) {
    hello.quotaCores = static_cast<uint16_t>(quota.cores + 1);
    hello.quotaGroup = static_cast<uint32_t>(quota.group);
  }
  if (!settings.sharedMemory) {
    return;
  }
  try {
    hello.mailbox = mailbox.emplace().address();
    hello.token = randomNumber();
    struct stat net{};
    stat("/proc/thread-self/ns/net", &net);
    hello.host = digestOfText(concat(boot, ' ', net.st_ino, ' ', geteuid(), ' ', settings.hostId));
  } catch (const Error& error) {
    obstacle = reasonOf(error);
  }
}

void checkAgreement(const std::vector<Hello>& hellos) {
  const auto differ = [](const char* what, const auto& first, size_t rank, const auto& other) {
    if (first != other) {
      throw Error(ErrorCode::mismatch,
                  concat("ranks disagree on the ", what, ": rank 0 has ", first, ", rank ", rank,
                         " has ", other),
                  static_cast<int>(rank));
    }
  };
  for (size_t rank = 0; rank < hellos.size(); ++rank) {
    differ("protocol version of allfold", hellos[0].protocol, rank, hellos[rank].protocol);
  }
  for (size_t rank = 0; rank < hellos.size(); ++rank) {
    if (!hellos[rank].refusal.text().empty()) {
      throw Error(ErrorCode::invalidArgument,
                  concat("on rank ", rank, ", ", hellos[rank].refusal.text()),
                  static_cast<int>(rank));
    }
  }
  for (size_t rank = 1; rank < hellos.size(); ++rank) {
    const Hello& hello = hellos[rank];
    differ("mode", allfold::name(hellos[0].mode), rank, allfold::name(hello.mode));
    differ("algorithm", algorithmText(hellos[0].algorithm, hellos[0].bcubeBase), rank,
           algorithmText(hello.algorithm, hello.bcubeBase));
  }
}

bool isCrowded(const std::vector<Hello>& hellos, uint64_t machine) {
  cpu_set_t cores{};
  int ranks = 0;
  for (const Hello& hello : hellos) {
    if (hello.machine == machine) {
      CPU_OR(&cores, &cores, &hello.cores);
      ++ranks;
    }
  }
  return ranks > CPU_COUNT(&cores);
}

bool isThrottled(const std::vector<Hello>& hellos, const Hello& own) {
  return own.quotaCores > 0 && std::ranges::count_if(hellos, [&](const Hello& hello) {
                                 return hello.machine == own.machine &&
                                        hello.quotaGroup == own.quotaGroup;
                               }) >= own.quotaCores;
}

/// By rank: the first rank of those that it will try to share memory with.
std::vector<int> proposeLeaders(const std::vector<Hello>& hellos) {
  struct Group {
    int leader;
    size_t members;
  };
  std::unordered_map<uint64_t, Group> groups;
  std::vector<int> leaders;
  for (const Hello& hello : hellos) {
    const auto rank = static_cast<int>(leaders.size());
    Group& group = groups[hello.host];
    if (hello.host == 0 || group.members % kMaxHostRanks == 0) {
      group.leader = rank;
    }
    ++group.members;
    leaders.push_back(group.leader);
  }
  return leaders;
}

// The segment has a part for each proposed member, whether or not it manages to attach.
void shareMemory(Transport& network, const WaitPolicy& policy, const std::vector<Hello>& hellos,
                 std::optional<Mailbox>& mailbox, Membership& membership, std::string& obstacle) {
  std::vector<int>& leaders = membership.hostLabels;
  const auto rank = static_cast<size_t>(network.rank());
  const auto leader = static_cast<size_t>(leaders[rank]);
  std::vector<uint64_t> followers;
  size_t position = 0;
  for (size_t other = leader + 1; other < leaders.size(); ++other) {
    if (leaders[other] == leaders[rank]) {
      followers.push_back(hellos[other].mailbox);
      position += other <= rank ? 1 : 0;
    }
  }
  const size_t parts = followers.size() + 1;
  const auto attempt = [&](auto step) {
    try {
      if (parts > 1 && mailbox && obstacle.empty()) {
        step();
      }
    } catch (const Error& error) {
      obstacle = reasonOf(error);
    }
  };
  attempt([&] {
    if (rank != leader) {
      mailbox->listenOnlyTo(hellos[leader].mailbox);
    }
    membership.courier.emplace(std::move(*mailbox), rank == leader, followers,
                               hellos[leader].token);
    membership.courier->offer(parts * kHostPartBytes);
  });
  gatherFromAll(network, policy, uint8_t{0});
  attempt([&] {
    membership.segment.emplace(membership.courier->take(), kHostPartBytes, parts, position);
    hostPartOf(membership.segment->data(), position).startCounters();
  });
  const auto attached =
      gatherFromAll(network, policy, static_cast<uint8_t>(membership.segment ? 1 : 0));
  for (size_t other = leader, part = 0; other < leaders.size(); ++other) {
    if (leaders[other] == leaders[rank] && attached[other] != 0) {
      membership.parts.push_back(part);
    }
    part += leaders[other] == leaders[rank] ? 1 : 0;
  }
  for (size_t other = 0; other < leaders.size(); ++other) {
    if (attached[other] == 0 || attached[static_cast<size_t>(leaders[other])] == 0) {
      leaders[other] = static_cast<int>(other);
    }
  }
  if (std::ranges::count(leaders, leaders[rank]) == 1) {
    membership.segment.reset();
    membership.courier.reset();
  }
}

}  // namespace

void Courier::offer(size_t bytes) {
  ++token_;
  if (!leads_) {
    return;
  }
  offered_ = createSegment(bytes);
  for (const uint64_t follower : followers_) {
    mailbox_.send(follower, token_, offered_);
  }
}

Descriptor Courier::take() {
  return leads_ ? std::move(offered_) : mailbox_.receive(token_);
}

Membership rendezvous(const Connector& connect, const Options& options, WaitPolicy& policy) {
  Membership membership;
  Settings& settings = membership.settings;
  Hello hello;
  try {
    settings = resolveSettings(options);
    instructionSet();  // Reads ALLFOLD_ISA.
  } catch (const Error& error) {
    if (isOutOfMemory(error)) {
      throw;
    }
    hello.refusal = Note(reasonOf(error));
  }
  membership.network.reset(connect(settings).release());
  Transport& network = *membership.network;
  checkRankCount(network.size());
  policy.timeout = settings.timeout.value_or(kDefaultTimeout);
  policy.assist = network.allowsBackgroundThread() ? nullptr : driveFibers;

  hello.mode = settings.mode;
  hello.algorithm = settings.algorithm;
  hello.bcubeBase = settings.bcubeBase;
  std::optional<Mailbox> mailbox;
  std::string obstacle;
  locate(hello, settings, mailbox, obstacle);
  const std::vector<Hello> hellos = gatherFromAll(network, policy, hello);
  try {
    checkAgreement(hellos);
  } catch (const Error&) {
    membership.network.get_deleter().abandons = false;  // All ranks find the same.
    throw;
  }
  policy.crowded = isCrowded(hellos, hello.machine);
  policy.throttled = isThrottled(hellos, hello);

  membership.hostLabels = proposeLeaders(hellos);
  std::vector<int> alone(hellos.size());
  std::iota(alone.begin(), alone.end(), 0);
  if (membership.hostLabels != alone) {
    shareMemory(network, policy, hellos, mailbox, membership, obstacle);
  }
  if (settings.log && !obstacle.empty()) {
    logLine(concat("rank ", network.rank(), " uses no shared memory: ", obstacle));
  }
  return membership;
}

}  // namespace allfold::detail
