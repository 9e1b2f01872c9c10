#include "context/rendezvous.h"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <unordered_map>

#include "base/digest.h"
#include "base/limits.h"
#include "base/system_call.h"
#include "reduce/stream.h"

namespace allfold::detail {
namespace {

// One socket can have about this many descriptors in flight. Further ranks form another host.
constexpr size_t kMaxHostRanks = 512;

uint64_t digestOfText(const std::string& text) {
  return digestOf(std::as_bytes(std::span(text)));
}

std::string bootId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

}  // namespace

// Equal host names do not prove that ranks share a host. Ranks can pass descriptors if they share a
// kernel and a network namespace, and should do so only if they run as the same user.
void Hello::offerMemory(const Settings& settings, uint64_t address) {
  socket = address;
  struct stat net{};
  stat("/proc/thread-self/ns/net", &net);
  host = digestOfText(concat(bootId(), ' ', net.st_ino, ' ', geteuid(), ' ', settings.hostId));
}

Hello makeHello(const Settings& settings) {
  Hello hello;
  hello.mode = settings.mode;
  hello.algorithm = settings.algorithm;
  hello.bcubeBase = static_cast<uint8_t>(settings.bcubeBase);
  hello.compression = settings.compression;
  hello.pinnedLink = settings.pinnedLink;
  hello.machine = static_cast<uint32_t>(digestOfText(bootId()));
  hello.token = randomNumber();
  hello.hasFastStringStores = settings.stringStores && hasFastStringStores();
  const CpuMask cpus = CpuMask::ofThisThread();
  hello.lowCpus = cpus.lowCpus();
  hello.hasHighCpus = cpus.hasHighCpus();
  if (const CpuQuota quota = cpuQuota(); quota.cores < UINT16_MAX) {
    hello.quotaCores = static_cast<uint16_t>(quota.cores + 1);
    hello.quotaGroup = static_cast<uint16_t>(quota.group);
  }
  return hello;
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
    if (isLossy(hellos[0].compression) || isLossy(hello.compression)) {
      differ("compression", allfold::name(hellos[0].compression), rank,
             allfold::name(hello.compression));
    }
    if (const PinnedLink first = hellos[0].pinnedLink, own = hello.pinnedLink; first != own) {
      differ("value of ALLFOLD_LATENCY", latencyText(first.latency), rank,
             latencyText(own.latency));
      differ("value of ALLFOLD_BANDWIDTH", bandwidthText(first.byteTime), rank,
             bandwidthText(own.byteTime));
    }
  }
}

std::vector<CpuMask> gatherCpus(Network& network, const WaitPolicy& policy,
                                const std::vector<Hello>& hellos) {
  if (std::ranges::any_of(hellos, &Hello::hasHighCpus)) {
    return gatherFromAll(network, policy, CpuMask::ofThisThread());
  }
  return {};
}

MachineShare::MachineShare(const std::vector<Hello>& hellos, const std::vector<CpuMask>& cpus,
                           size_t rank)
    : quotaCores_(hellos[rank].quotaCores) {
  const auto cpusOf = [&](size_t any) {
    return cpus.empty() ? CpuMask(hellos[any].lowCpus) : cpus[any];
  };
  const CpuMask own = cpusOf(rank);
  CpuMask all;
  for (size_t other = 0; other < hellos.size(); ++other) {
    if (hellos[other].machine == hellos[rank].machine) {
      all.add(cpusOf(other));
      ++ranks_;
      onSameCores_ += other == rank || own.intersects(cpusOf(other)) ? 1 : 0;
      underQuota_ += hellos[other].quotaGroup == hellos[rank].quotaGroup ? 1 : 0;
    }
  }
  ownCores_ = own.count();
  allCores_ = all.count();
}

void MachineShare::fit(WaitPolicy& policy) const {
  policy.oversubscribed = ranks_ > allCores_;
  policy.throttled = quotaCores_ > 0 && underQuota_ >= quotaCores_;
}

ThreadBudget MachineShare::threads() const {
  constexpr size_t kMost = 4;  // A step of a staged call has no work for more.
  const size_t quota = quotaCores_ > 0 ? (quotaCores_ - 1) / underQuota_ : kMost;
  return {std::max<size_t>(std::min({ownCores_ / onSameCores_, quota, kMost}), 1), ranks_};
}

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

}  // namespace allfold::detail
