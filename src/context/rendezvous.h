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

/// The first message between ranks. Its size and first member must never change, so that ranks of
/// different versions can still detect that their protocols differ.
struct Hello {
  uint16_t protocol = kProtocol;

  /// Whether the rank may use CPUs that `lowCpus` cannot hold. gatherCpus() then exchanges them.
  bool hasHighCpus = false;

  uint8_t bcubeBase = 0;
  Mode mode{};
  Algorithm algorithm{};
  Compression compression{};
  PinnedLink pinnedLink;
  uint16_t quotaCores = 0;  // The cgroup's CPU quota in whole cores, plus one. 0 if none.

  /// Identifies the cgroup. This and `machine` are truncated: a collision only makes waits yield
  /// sooner.
  uint16_t quotaGroup = 0;

  uint32_t machine = 0;
  uint64_t host = 0;  // Ranks with the same value, if not 0, try to share memory.
  uint64_t socket = 0;
  uint64_t token = 0;  // Random.
  uint64_t arena = 0;  // The id of an arena that this process has open already, or 0.
  uint16_t arenaPlaces = 0;
  bool hasFastStringStores = false;
  cpu_set_t lowCpus{};
  ErrorText refusal;

  /// Fills in `host` and `socket`. `address` names the Unix socket on which this rank can receive
  /// the descriptor of shared memory.
  void offerMemory(const Settings& settings, uint64_t address);
};
static_assert(sizeof(Hello) == 448 && offsetof(Hello, protocol) == 0);

Hello makeHello(const Settings& settings);

/// Throws the same error on every rank if any rank's settings are invalid or differ from rank 0's.
void checkAgreement(const std::vector<Hello>& hellos);

/// Collective: returns the CPU affinity of each rank. Returns nothing, without communicating, if
/// the hellos already hold every rank's whole mask.
std::vector<CpuMask> gatherCpus(Network& network, const WaitPolicy& policy,
                                const std::vector<Hello>& hellos);

/// How one rank shares its machine with the others.
class MachineShare {
 public:
  MachineShare(const std::vector<Hello>& hellos, const std::vector<CpuMask>& cpus, size_t rank);

  /// Sets the policy's `oversubscribed` and `throttled`, from how many ranks share the cores.
  void fit(WaitPolicy& policy) const;

  /// The threads that the rank may use by default: its share of its cores and of its quota.
  ThreadBudget threads() const;

 private:
  size_t ownCores_ = 0;
  size_t quotaCores_;    // As in Hello.
  size_t allCores_ = 0;  // The cores that at least one rank on the machine may use.

  // These count ranks on the machine, this one included.
  size_t ranks_ = 0;
  size_t onSameCores_ = 0;
  size_t underQuota_ = 0;
};

/// Groups the ranks that will try to share memory, and returns for each rank its group's first
/// rank.
std::vector<int> proposeLeaders(const std::vector<Hello>& hellos);

}  // namespace allfold::detail
