#include "comm/membership.h"

#include <allfold/reduce.h>

#include "comm/adapter.h"
#include "topology/gather_all.h"

namespace allfold::detail {

Membership::Membership(const Connector& connect, const Options& options, WaitPolicy& policy) {
  ErrorText refusal;
  try {
    settings = resolveSettings(options);
    instructionSet();  // Reads ALLFOLD_ISA.
  } catch (const Error& error) {
    if (isOutOfMemory(error)) {
      throw;
    }
    refusal = ErrorText(reasonOf(error));
  }
  network.reset(connect(settings).release());
  checkRankCount(network->size());
  policy.timeout = settings.timeout.value_or(kDefaultTimeout);
  policy.assist = network->assist();

  std::optional<DescriptorSocket> socket;
  try {
    if (settings.sharedMemory) {
      socket.emplace();
    }
  } catch (const Error& error) {
    host.obstacle = reasonOf(error);
  }
  Hello hello = makeHello(settings, socket ? socket->address() : 0);
  hello.refusal = refusal;
  const std::vector<Hello> hellos = gatherFromAll(*network, policy, hello);
  try {
    checkAgreement(hellos);
  } catch (const Error&) {
    network.get_deleter().abandons = false;  // All ranks find the same.
    throw;
  }
  settings.pinnedLink = hellos.front().pinnedLink;  // Only its leading digits were compared.
  const MachineShare share(hellos, gatherCpus(*network, policy, hellos),
                           static_cast<size_t>(network->rank()));
  share.fit(policy);
  threads = settings.threads ? ThreadBudget{*settings.threads} : share.threads();
  attach(host, *network, policy, hellos, std::move(socket), settings.singleCopy);
  if (settings.log && !host.obstacle.empty()) {
    logLine(concat("rank ", network->rank(), " uses no shared memory: ", host.obstacle));
  }
}

}  // namespace allfold::detail
