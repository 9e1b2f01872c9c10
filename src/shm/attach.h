// Set-up of the host level. A rank that cannot share memory becomes a host of its own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "context/rendezvous.h"
#include "shm/distributor.h"
#include "shm/presence.h"
#include "shm/single_copy.h"

namespace allfold::detail {

struct Attachment {
  std::vector<int> hostLabels;  // By rank: the first rank that it shares memory with.
  std::string obstacle;         // Why this rank shares none, if it tried.

  // The rest is set if it shares memory with others.
  std::optional<MemoryDistributor> distributor;
  std::optional<LockedMapping> memory;
  std::vector<size_t> parts;  // By member of this host: its place in the memory.
  std::unique_ptr<ProcessHandle> ownProcess;
  std::vector<ProcessHandle> processes;  // By member. Empty unless all can read each other.
};

/// Collective. `socket` is the one in this rank's Hello.
void attach(Attachment& result, Transport& network, const WaitPolicy& policy,
            const std::vector<Hello>& hellos, std::optional<DescriptorSocket> socket,
            bool singleCopy);

}  // namespace allfold::detail
