#include "comm/router.h"

namespace allfold::detail {
namespace {

std::optional<HostGroup> joinHost(Attachment& attachment, const Topology& topology,
                                  Transport& network, const WaitPolicy& policy) {
  if (!attachment.memory) {
    return std::nullopt;
  }
  const std::span<const int> members = topology.members(topology.hostOf(network.rank()));
  return std::make_optional<HostGroup>(
      std::move(*attachment.memory), std::vector(members.begin(), members.end()), attachment.parts,
      topology.indexOnHost(network.rank()), policy, network);
}

}  // namespace

Router::Router(Membership& membership, PeerMonitor& monitor, const WaitPolicy& policy)
    : settings_(membership.settings),
      network_(*membership.network),
      topology_(membership.host.hostLabels),
      host_(joinHost(membership.host, topology_, network_, policy)),
      peers_(host_ && topology_.hostCount() == 1
                 ? std::make_optional<PeerBuffers>(*host_, std::move(membership.host.processes))
                 : std::nullopt),
      probe_(topology_, network_, policy, settings_.pinnedLink),
      planner_(topology_, settings_),
      programs_(topology_, network_.rank()),
      handshake_(topology_, network_, host(), monitor, policy),
      memory_(membership.threads),
      executor_(network_, memory_, policy, host(), peers()) {
  if (const std::optional<Link> pinned = probe_.link()) {
    adaptTo(*pinned);
  }
  // With more ranks, the largest elements may not fit a slot.
  if (peers_ &&
      std::cmp_less_equal(topology_.size(), kSlotBytes / (2 * Reduction::kMaxElementSize))) {
    network_.setIdle();
  }
}

std::string Router::route() const {
  if (peers_) {
    return concat("shared memory (one-shot to ", handshake_.capacity(), " bytes",
                  peers_->hasSingleCopy() ? ", single copy)" : ")");
  }
  return concat(host_ ? "shared memory and " : "", network_.name());
}

std::string Router::describeLastCall() const {
  if (last_.kind != Choice::planned) {
    constexpr std::array kNames{"none", "in the handshake", "in shared memory", "locally"};
    return kNames.at(last_.kind);
  }
  const Problem& problem = last_.problem;
  return concat(algorithmText(problem.algorithm, problem.base),
                problem.compressed ? concat(" as ", allfold::name(last_.compression)) : "",
                " in segments of up to ", (last_.segmentBytes + kKiB - 1) / kKiB, " KiB");
}

void Router::perform(const Call& call) {
  last_.kind = Choice::inHandshake;
  if (call.count == 0) {
    handshake_.complete(call);
  } else if (peers_ &&
             (settings_.algorithm <= Algorithm::direct || !call.pattern().foldsForAll())) {
    call.largestInput() <= handshake_.capacity() ? handshake_.complete(call)
                                                 : runOnHost(call, *peers_);
  } else if (call.size == 1 && call.plainInput() && call.packedInput()) {
    const void* own = call.in;
    call.finishFrom({&own, 1});
    last_.kind = Choice::alone;
  } else {
    runPlanned(call);
  }
}

// A rank stages its first segment before the handshake, which then costs no extra wait. A rank
// whose buffer the others can reach prepares the program without staging. If the handshake shows
// that a peer's cannot be reached, all ranks switch to the staged one.
void Router::runOnHost(const Call& call, PeerBuffers& peers) {
  const auto prepare = [&](Access access) {
    const Program& program = programs_.get({{.collective = call.collective, .root = call.root},
                                            access,
                                            call.reducer.elementSize,
                                            call.reducer.partialSize});
    executor_.prepare(call, call.reducer, program, program.unitLimit);
  };
  const PeerBuffers::Offer offer = peers.offer(call);
  prepare(offer.access());
  executor_.stageAhead();
  try {
    if (!peers.accept(call, offer, handshake_.agreeOnHost(call, &offer, sizeof(offer)))) {
      prepare(Access::staged);
    }
    executor_.run();
  } catch (const CallMismatch&) {
    throw;  // No rank goes on with the call.
  } catch (...) {
    peers.withdraw(call);
    throw;
  }
  last_.kind = Choice::onHost;
}

void Router::runPlanned(const Call& call) {
  const size_t blockBytes = call.count * call.reducer.elementSize;
  const bool lacksLink = topology_.hostCount() > 1 && !probe_.link() &&
                         Planner::needsLink(call.collective, blockBytes);
  if (lacksLink && probe_.isDue()) [[unlikely]] {
    findLink(call.signature);
  }
  const bool compressed = compresses(call);
  const bool relaxed = settings_.mode == Mode::relaxed && call.pattern().folds &&
                       call.reducer.refoldable && call.reducer.commutes && !compressed;
  const Mode mode = relaxed ? Mode::relaxed : Mode::exact;
  const Reducer reducer = relaxed ? call.reducer.within(Form::element) : call.reducer;
  const Plan plan = planner_.plan(call.collective, call.count, reducer, mode);
  if (compressed) {  // Whatever the plan: another algorithm would give other bits.
    runProgram(call, reducer, {.collective = call.collective, .compressed = true});
  } else if (plan.inlines && call.largestInput() <= handshake_.capacity()) {
    handshake_.complete(call);
  } else {
    runProgram(call, reducer, {call.collective, plan.algorithm, plan.base, mode, call.root});
  }
  if (lacksLink) [[unlikely]] {
    probe_.countCall();  // Only now is it sure that all ranks have made it.
  }
  if (plan.isNew && settings_.log && call.rank == 0) {
    logLine(concat(name(call.collective), " of ", blockBytes, " bytes: ", describeLastCall()));
  }
}

void Router::runProgram(const Call& call, const Reducer& reducer, const Problem& problem) {
  const Program& program = programs_.get(
      {problem, Access::staged, reducer.elementSize, reducer.partialSize, network_.buffersSends()});
  size_t unitLimit = planner_.unitLimit(program);
  if (peers_) {
    handshake_.agreeOnHost(call, nullptr, 0);
  } else {
    unitLimit = handshake_.agree(call, unitLimit);
  }
  executor_.prepare(call, reducer, program, unitLimit);
  executor_.run();
  last_ = {Choice::planned, problem, call.signature.compression,
           unitLimit * program.units * reducer.elementSize};
}

// The first handshake shows that all ranks have come here.
void Router::findLink(const CallSignature& signature) {
  if (probe_.link()) {
    return;
  }
  const Call call{.signature = signature, .rank = network_.rank(), .size = network_.size()};
  handshake_.agree(call, 1);
  probe_.find([&](std::span<uint32_t> values) {
    Call maximum = call.helper(Collective::allreduce, values.data(), values.data(), values.size());
    maximum.reducer = Reducer::of({DataType::uint32, Op::max}, 2);
    runPlanned(maximum);
  });
  last_.kind = Choice::inHandshake;
  if (const std::optional<Link> link = probe_.link()) {
    adaptTo(*link);
    if (settings_.log && call.rank == 0) {
      logLine(concat("between hosts: ", describeLink()));
    }
  }
}

void Router::adaptTo(Link link) {
  planner_.setLink(link);
  if (planner_.linkIsBottleneck()) {
    executor_.streamAll();
  }
}

// A host's sum travels as partial results, and a lone rank's input as elements.
bool Router::compresses(const Call& call) const {
  const Form plain = topology_.largestHost() > 1 ? Form::partial : Form::element;
  return call.codec != nullptr && topology_.hostCount() > 1 &&
         call.codec->blockBytes < Codec::kBlockCount * call.reducer.sizeOf(plain);
}

void Router::leakBuffers() noexcept {
  handshake_.leakBuffers();
  memory_.leak();
  probe_.leakBuffers();
  if (host_) {
    host_->leak();
  }
}

}  // namespace allfold::detail
