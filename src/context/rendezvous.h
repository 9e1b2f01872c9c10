// The ranks of a new communicator compare their settings, and find who shares their machine.
#pragma once

#include <sched.h>

#include <vector>

#include "base/cpu_mask.h"
#include "base/error_text.h"
#include "base/network.h"
#include "base/settings.h"
#include "base/thread_pool.h"

namespace allfold::detail {

/// Raise it when anything that ranks exchange or share changes: layouts, schedules or the model.
inline constexpr uint16_t kProtocol = 10;

/// The first message between ranks. To find that their protocols differ, ranks of two versions must
/// agree on its size and its first member.
struct Hello {
  uint16_t protocol = kProtocol;
  bool hasHighCpus = false;  // Beyond those of `lowCpus`. They take another exchange.
  uint8_t bcubeBase = 0;
  Mode mode{};
  Algorithm algorithm{};
  Compression compression{};
  PinnedLink pinnedLink;
  uint16_t quotaCores = 0;  // Of its control group, rounded down, plus one. 0 without a quota.
  uint16_t quotaGroup = 0;  // These two are cut short: a collision only makes waits yield sooner.
  uint32_t machine = 0;
  uint64_t host = 0;  // Ranks with the same value, if not 0, try to share memory.
  uint64_t socket = 0;
  uint64_t token = 0;  // Random.
  uint64_t arena = 0;  // One that this process has already, or 0.
  uint16_t arenaPlaces = 0;
  bool hasFastStringStores = false;
  cpu_set_t lowCpus{};
  ErrorText refusal;

  /// `address` is that of the socket at which this rank can be handed shared memory.
  void offerMemory(const Settings& settings, uint64_t address);
};
static_assert(sizeof(Hello) == 448 && offsetof(Hello, protocol) == 0);

Hello makeHello(const Settings& settings);

/// Throws for bad or unequal settings, alike on every rank.
void checkAgreement(const std::vector<Hello>& hellos);

/// Collective. By rank, the CPUs that each may run on. Empty if the hellos have all of that.
std::vector<CpuMask> gatherCpus(Network& network, const WaitPolicy& policy,
                                const std::vector<Hello>& hellos);

/// How one rank shares its machine with the others.
class MachineShare {
 public:
  MachineShare(const std::vector<Hello>& hellos, const std::vector<CpuMask>& cpus, size_t rank);

  /// Sets what depends on how many ranks share the cores.
  void fit(WaitPolicy& policy) const;

  /// The threads that the rank may use by default: its share of its cores and of its quota.
  ThreadBudget threads() const;

 private:
  size_t ownCores_ = 0;
  size_t quotaCores_;    // As in Hello.
  size_t allCores_ = 0;  // Of any rank on the machine.

  // These count ranks on the machine, this one included.
  size_t ranks_ = 0;
  size_t onSameCores_ = 0;
  size_t underQuota_ = 0;
};

/// By rank: the first rank of those that it will try to share memory with.
std::vector<int> proposeLeaders(const std::vector<Hello>& hellos);

}  // namespace allfold::detail
