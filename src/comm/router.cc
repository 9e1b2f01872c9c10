#include "comm/router.h"

#include "base/batch_scheduling.h"
#include "context/connections.h"

namespace allfold::detail {
namespace {

constexpr size_t kMostMessageBytes = 1024 * kMiB;

// What travels in the handshake is not packed. A program packs, which saves an eighth of the bytes
// or more, but it starts about two latencies later.
bool isWorthPacking(size_t blockBytes, const Link& link) {
  return blockBytes / 8 * link.byteTime / 1000 > 2 * uint64_t{link.latency};
}

// Each message wakes a worker thread, which takes the core from the program. So such a thread asks
// for long segments, as long as filling the pipeline adds at most an eighth to the call. On Zen 5
// at 1 Gbit/s, segments of 256 KiB take 0.6 times the CPU time of those of 32 KiB.
size_t backgroundSegment(const Call& call, const Program& program) {
  const size_t rounds = std::max<size_t>(program.stages.size() - 1, 1);
  return std::min(256 * kKiB / call.reducer.elementSize, call.count / (8 * rounds));
}

// A slow link delivers a segment in several bursts, and each wakes the worker thread. Under batch
// scheduling the thread instead waits for the end of the program's time slice, and reads them all
// together. That delay is a few milliseconds, so it suits only a call that takes longer anyway.
bool gainsFromBatchScheduling(const Call& call, const Link& link) {
  constexpr uint64_t kLeastPicoseconds = 8'000'000'000;
  return link.isSlow() &&
         call.count * call.reducer.elementSize >= kLeastPicoseconds / link.byteTime;
}

const char* describeAccess(Access access) {
  switch (access) {
    case Access::sharedInputs:
      return ", from shared inputs";
    case Access::sharedOutputs:
      return ", to shared outputs";
    case Access::shared:
      return ", between shared buffers";
    case Access::singleCopy:
      return ", by single copy";
    default:
      return "";
  }
}

std::vector<int> peersOf(const Program& program) {
  std::vector<int> peers;
  for (const Stage& stage : program.stages) {
    std::ranges::transform(stage.sends, std::back_inserter(peers), &NetworkTransfer::peer);
    std::ranges::transform(stage.receives, std::back_inserter(peers), &NetworkTransfer::peer);
  }
  return peers;
}

}  // namespace

Router::Router(RankMap& map, Transport& network, HostGroup* host, PeerMonitor& monitor,
               const WaitPolicy& policy)
    : settings_(map.roster->settings),
      topology_(map.topology),
      planner_(*map.planner),
      programs_(map.programs),
      network_(network),
      policy_(policy),
      host_(host != nullptr ? std::make_optional<HostLevel>(*host, topology_, map.processes)
                            : std::nullopt),
      onlyHost_(host_ && topology_.hostCount() == 1 ? &*host_ : nullptr),
      hasForcedAlgorithm_(
          settings_.algorithm > Algorithm::direct &&
          (settings_.algorithm != Algorithm::hierarchical || topology_.hostTree().isFlat())),
      probe_(topology_, network, policy, settings_.pinnedLink, map.roster->link),
      handshake_(topology_, {topology_, link()}, network, host_ ? &host_->handshake : nullptr,
                 monitor, policy),
      memory_(map.roster->context->workspaces(), map.roster->threads),
      executor_(network, memory_, policy, host_ ? &*host_ : nullptr) {
  adaptToLink();
}

std::string Router::route() const {
  if (!host_) {
    return std::string(network_.name());
  }
  const HostTree& tree = topology_.hostTree();
  std::string groups;
  for (int level = 0; level + 1 < tree.levels(); ++level) {
    groups += concat(level == 0 ? " in groups of " : " and ", tree.width(level));
  }
  if (topology_.hostCount() > 1) {
    return concat("shared memory", groups, " and ", network_.name());
  }
  return concat("shared memory", groups, " (one-shot to ", host_->handshake.capacity(), " bytes",
                host_->peers.hasSingleCopy() ? ", single copy)" : ")");
}

std::string Router::describeLastCall() const {
  if (last_.kind == Choice::onHost) {
    return concat("in shared memory", describeAccess(last_.access));
  }
  if (last_.kind != Choice::planned) {
    return last_.kind == Choice::inHandshake ? "in the handshake"
           : last_.kind == Choice::alone     ? "locally"
                                             : "none";
  }
  const Problem& problem = last_.problem;
  const auto [plain, sent] = last_.packed;
  return concat(
      describeAlgorithm(problem, topology_),
      problem.compressed ? concat(" as ", allfold::name(last_.compression)) : "",
      " in segments of up to ", divideUp(last_.segmentBytes, kKiB), " KiB",
      describeAccess(last_.access),
      plain > 0 ? concat("; packing saved ", plain - std::min(sent, plain), " of ", plain, " bytes")
                : "");
}

void Router::perform(const Call& call) try {
  last_.kind = Choice::inHandshake;
  if (runsOnHost(call) && onlyHost_->handshake.carries(call)) {
    onlyHost_->handshake.complete(call);
    onlyHost_->handshake.finish();
    return;
  }
  dispatch(call);
  endCall();
} catch (const CallMismatch&) {
  endCall();
  throw;
}

void Router::endCall() {
  if (host_) {
    host_->handshake.finish();
    host_->staging.giveBack();
  }
  memory_.giveBack();
}

const Program& Router::programFor(const ProgramKey& key) {
  if (!program_ || program_->key != key) {
    program_ = programs_.get(key);
  }
  return *program_;
}

void Router::dispatch(const Call& call) {
  if (call.count == 0) {
    handshake_.agree(call);
  } else if (runsOnHost(call)) {
    runOnHost(call, *onlyHost_);
  } else if (call.size == 1 && call.plainInput() && call.packedInput()) {
    const void* own = call.in;
    call.finishFrom({&own, 1});
    last_.kind = Choice::alone;
  } else {
    runPlanned(call);
  }
}

// A rank prepares the program that it expects, and stages its first segment before the handshake,
// which then costs no extra wait. If any rank has offered its buffers, the offers decide, and a
// rank that expected otherwise starts again.
void Router::runOnHost(const Call& call, HostLevel& host) {
  const auto prepare = [&](Access access, bool stagesAhead) {
    // A root with a single receiver would leave half of the cores idle. With more, each reads for
    // itself, which keeps its writes in its own cache.
    const bool sharesWork = access == Access::shared && (call.pattern().folds || call.size == 2);
    const Program& program =
        programFor({{.collective = call.collective, .root = call.root, .sharesWork = sharesWork},
                    access,
                    call.reducer.elementSize,
                    call.reducer.partialSize});
    executor_.prepare(call, call.reducer, program, program.unitLimit);
    if (stagesAhead && !program.lockstep) {
      executor_.stageAhead();
    }
  };
  PeerBuffers& peers = host.peers;
  const PeerBuffers::Offer& offer = peers.offer(call);
  const Access expected = peers.expectedAccess(call);
  host.staging.borrow();
  prepare(expected, expected != Access::sharedOutputs);
  try {
    const HostHandshake::Flags own = offer.isHopeful() ? HostHandshake::inBuffer : 0;
    const bool anyOffers = host.handshake.agree(call.signature, &offer, sizeof(offer), own) != 0;
    host.staging.findPeers();
    const Access access =
        anyOffers ? peers.accept(call, [&](int peer) { return host.handshake.payloadOf(peer); })
                  : Access::staged;
    // If offers came to nothing, some ranks have not staged ahead, so all begin again. A program
    // that reads inputs in place stages nothing at first, so the handshake is still its first wait.
    if (access != expected || (anyOffers && access == Access::staged)) {
      prepare(access, readsInputs(access));
    }
    executor_.run();
    if (writesOutputs(access)) {
      peers.checkOutput(call);
    }
    last_.kind = Choice::onHost;
    last_.access = access;
  } catch (const CallMismatch&) {
    throw;  // No rank goes on with the call.
  } catch (...) {
    peers.withdraw(call);
    throw;
  }
}

// A large call measures the link, since the planner needs it. Among many hosts the link also
// decides the handshake's pattern, so small calls measure it too, once there have been enough to
// repay that.
void Router::runPlanned(const Call& call) {
  constexpr int kMostHostsInOneRound = 4;
  constexpr uint64_t kFewCalls = 100;
  const bool lacksLink = topology_.hostCount() > 1 && !probe_.link();
  const bool needsLink =
      lacksLink && (Planner::needsLink(call.collective, call.count * call.reducer.elementSize) ||
                    (topology_.hostCount() > kMostHostsInOneRound && plannedCalls_ >= kFewCalls));
  if (needsLink && probe_.isDue()) [[unlikely]] {
    measureLink(call.signature);
  }
  runAsPlanned(call);
  ++plannedCalls_;  // Only now is it sure that all ranks have made it.
  if (needsLink) [[unlikely]] {
    probe_.countCall();
  }
}

void Router::runAsPlanned(const Call& call) {
  const bool compressed = compresses(call);
  const bool isRelaxed =
      settings_.mode == Mode::relaxed && call.reducer.refoldable && call.reducer.commutes;
  const bool anyOrder =
      call.pattern().folds && !compressed && (isRelaxed || call.reducer.isOrderFree);
  const bool refolds = anyOrder && call.reducer.refoldable;
  // A ring rounds its values at every hop, so it is relaxed only for reducers that allow that.
  const Mode mode =
      refolds || (anyOrder && !reorders(settings_.algorithm, 2)) ? Mode::relaxed : Mode::exact;
  const Reducer reducer = refolds ? call.reducer.within(Form::element) : call.reducer;
  const ProgramKey kind{{.collective = call.collective, .mode = mode, .compressed = compressed},
                        Access::staged,
                        reducer.elementSize,
                        reducer.partialSize};
  const Plan plan = planner_.plan(kind, call.count, link());
  const bool lossless = !compressed && topology_.hostCount() > 1 && packsOn(link()) &&
                        floatWidthOf(call.type, reducer.partialSize) > 0;
  const bool inlines =
      plan.inlines && !(lossless && isWorthPacking(call.count * reducer.elementSize, link()));
  if (inlines && handshake_.carries(call, reducer, mode)) {
    handshake_.complete(call, reducer, mode);
  } else {
    ProgramKey key = kind;
    key.problem = {call.collective, plan.algorithm, plan.shape, mode, call.root, compressed};
    key.lossless = lossless;
    runProgram(call, reducer, key, plan.segmentElements);
  }
  if (settings_.log && call.rank == 0) {
    log(call, kind);
  }
}

// Logs each kind of call once for every power of two of its size.
void Router::log(const Call& call, const ProgramKey& kind) {
  if (logged_.emplace(kind, log2ceil(call.count)).second) {
    logLine(concat(name(call.collective), " of ", call.count * call.reducer.elementSize,
                   " bytes: ", describeLastCall()));
  }
}

void Router::runProgram(const Call& call, const Reducer& reducer, const ProgramKey& key,
                        size_t segmentElements) {
  programFor(key);  // It sets program_, which useSharedInputs() may replace.
  const bool hasOffers = host_ && onlyHost_ == nullptr;
  if (host_) {
    host_->staging.borrow();
  }
  const bool waitsInBackground = isWorkerThread() && topology_.hostCount() > 1;
  std::optional<BatchScheduling> batch;
  if (waitsInBackground && gainsFromBatchScheduling(call, link())) {
    batch.emplace();
  }
  // A ring's bits depend on its segments, so they must not depend on the thread.
  if (waitsInBackground && !reorders(key.problem.algorithm, 2)) {
    segmentElements = std::max(segmentElements, backgroundSegment(call, *program_));
  }
  const size_t wanted = program_->usesNetwork
                            ? roundUp(divideUp(segmentElements, program_->units), key.granule())
                            : SIZE_MAX;
  const PeerBuffers::Offer offer = hasOffers ? host_->peers.offer(call) : PeerBuffers::Offer{};
  const size_t unitLimit =
      handshake_.agree(call,
                       {std::min({wanted, program_->unitCapacity,
                                  kMostMessageBytes / reducer.partialSize / program_->units}),
                        std::min(wanted, program_->unitLimit)},
                       !memory_.reaches(call, *program_), std::as_bytes(std::span(&offer, 1)));
  if (host_) {
    host_->staging.findPeers();
  }
  if (host_ && offer.sharesInput) {
    useSharedInputs(call, *host_, unitLimit);
  }
  if (network_.connectsOnDemand() && connected_.insert(key).second) {
    connect(call, peersOf(*program_));
  }
  executor_.prepare(call, reducer, *program_, unitLimit);
  executor_.run();
  last_ = {Choice::planned,
           program_->key.access,
           key.problem,
           call.signature.compression,
           unitLimit * program_->units * reducer.elementSize,
           executor_.packed()};
}

// Each host decides for itself, since reading its ranks' inputs in place changes no message between
// hosts. The hosts have agreed on the units' length already, so the program must have room for it.
void Router::useSharedInputs(const Call& call, HostLevel& host, size_t unitLimit) {
  const auto offerOf = [&](int peer) {
    host.handshake.await(peer, call.signature);
    return host.handshake.payloadOf(peer);
  };
  if (host.peers.accept(call, offerOf) == Access::sharedInputs) {
    ProgramKey key = program_->key;
    key.access = Access::sharedInputs;
    if (auto shared = programs_.get(key);
        shared->usesHost && program_->usesHost && shared->unitCapacity >= unitLimit) {
      program_ = std::move(shared);
    }
  }
}

void Router::connect(const Call& call, std::vector<int> peers) {
  const auto allgather = [&](void* all, size_t bytes) { handshake_.allgather(call, all, bytes); };
  connectPeers(network_, std::move(peers), false, {call.rank, call.size, allgather}, policy_);
}

void Router::findLink(const CallSignature& signature) {
  measureLink(signature);
  endCall();
}

// The first handshake shows that all ranks have come here.
void Router::measureLink(const CallSignature& signature) {
  if (probe_.link()) {
    return;
  }
  const Call call{.signature = signature, .rank = network_.rank(), .size = network_.size()};
  handshake_.agree(call);
  const auto takeMaximum = [&](std::span<uint32_t> values) {
    Call maximum = call.helper(Collective::allreduce, values.data(), values.data(), values.size());
    maximum.reducer = Reducer::of({DataType::uint32, Op::max}, 2);
    runAsPlanned(maximum);
  };
  probe_.find(takeMaximum, [&] {
    if (network_.connectsOnDemand()) {
      connect(call, probe_.peers());
    }
  });
  last_.kind = Choice::inHandshake;
  if (probe_.link()) {
    adaptToLink();
    logged_.clear();
    if (network_.connectsOnDemand() && topology_.hostCount() > 3) {  // Fewer all know each other.
      connect(call, handshakePeers());
    }
    handshake_.setPattern({topology_, link()});
    if (settings_.log && call.rank == 0) {
      logLine(concat("between hosts: ", describeLink()));
    }
  }
}

void Router::adaptToLink() {
  if (Planner::isBottleneck(link())) {
    executor_.streamAll();
  }
}

bool Router::packsOn(const Link& link) const {
  const Compression setting = settings_.compression;
  return setting != Compression::none && (setting == Compression::lossless || link.isSlow()) &&
         network_.movesData() && !network_.isEncrypted();
}

// Compression must make the messages shorter. Without it, a host of several ranks would send
// partial results, and a lone rank its elements.
bool Router::compresses(const Call& call) const {
  const Form plain = topology_.largestHost() > 1 ? Form::partial : Form::element;
  return call.codec != nullptr && topology_.hostCount() > 1 &&
         call.codec->blockBytes < Codec::kBlockCount * call.reducer.sizeOf(plain);
}

void Router::abandon(bool leaks) noexcept {
  memory_.giveBack(leaks);
  if (host_) {
    host_->staging.abandon(leaks);
  }
  if (leaks) {
    handshake_.leakBuffers();
    probe_.leakBuffers();
  }
  if (leaks && host_) {
    host_->group.leak();
  }
}

}  // namespace allfold::detail
