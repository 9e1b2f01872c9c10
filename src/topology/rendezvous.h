// The ranks of a new communicator compare their settings, and find who shares their machine.
#pragma once

#include <sched.h>

#include <vector>

#include "base/error_text.h"
#include "base/settings.h"
#include "base/thread_pool.h"
#include "base/transport.h"

namespace allfold::detail {

/// Raise it when anything that ranks exchange or share changes: layouts, schedules or the model.
inline constexpr uint16_t kProtocol = 6;

/// Ranks of any two versions must be able to exchange it, so its size and first member are fixed.
struct Hello {
  uint32_t protocol = kProtocol;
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
  uint64_t token = 0;
  cpu_set_t cores{};
  ErrorText refusal;
};
static_assert(sizeof(Hello) == 432 && offsetof(Hello, protocol) == 0);

/// `socket` is the address at which this rank can be handed shared memory, or 0.
Hello makeHello(const Settings& settings, uint64_t socket);

/// Throws for bad or unequal settings, alike on every rank.
void checkAgreement(const std::vector<Hello>& hellos);

/// Sets what depends on how many ranks share the cores of `own`.
void fitToMachine(WaitPolicy& policy, const std::vector<Hello>& hellos, const Hello& own);

/// The threads that the rank of `own` may use by default: its share of its cores and of its quota.
ThreadBudget ownedThreads(const std::vector<Hello>& hellos, const Hello& own);

/// By rank: the first rank of those that it will try to share memory with.
std::vector<int> proposeLeaders(const std::vector<Hello>& hellos);

}  // namespace allfold::detail
