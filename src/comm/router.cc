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

void logChoice(const Call& call, const Program* program) {
  std::string choice = "in the handshake";
  if (program != nullptr) {
    const Problem& problem = program->key.problem;
    choice = concat(algorithmText(problem.algorithm, problem.base), " in segments of up to ",
                    program->unitLimit * program->units * call.reducer.elementSize, " bytes");
  }
  logLine(concat(name(call.collective), " of ", call.count * call.reducer.elementSize,
                 " bytes: ", choice));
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
      planner_(topology_, settings_),
      programs_(topology_, network_.rank()),
      handshake_(topology_, network_, host(), monitor, policy),
      memory_(membership.threads),
      executor_(network_, memory_, policy, host(), peers()) {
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

void Router::perform(const Call& call) {
  if (call.count == 0) {
    handshake_.complete(call);
  } else if (peers_ &&
             (settings_.algorithm <= Algorithm::direct || !call.pattern().foldsForAll())) {
    call.largestInput() <= handshake_.capacity() ? handshake_.complete(call)
                                                 : runOnHost(call, *peers_);
  } else if (call.size == 1 && call.plainInput() && call.packedInput()) {
    const void* own = call.in;
    call.finishFrom({&own, 1});
  } else {
    runPlanned(call);
  }
}

// A rank stages its first segment before the handshake, which then costs no extra wait. One that
// can do without staging hopes that the others can too.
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
  if (!peers.accept(call, offer, handshake_.agreeOnHost(call, &offer, sizeof(offer)))) {
    prepare(Access::staged);
  }
  executor_.run();
}

void Router::runPlanned(const Call& call) {
  const bool relaxed = settings_.mode == Mode::relaxed && call.pattern().folds &&
                       call.reducer.refoldable && call.reducer.commutes;
  const Mode mode = relaxed ? Mode::relaxed : Mode::exact;
  const Reducer reducer = relaxed ? call.reducer.within(Form::element) : call.reducer;
  const Plan plan = planner_.plan(call.collective, call.count, reducer, mode);
  const ProgramKey key{{call.collective, plan.algorithm, plan.base, mode, call.root},
                       Access::staged,
                       reducer.elementSize,
                       reducer.partialSize,
                       network_.buffersSends()};
  const bool inlines = plan.inlines && call.largestInput() <= handshake_.capacity();
  if (plan.isNew && settings_.log && call.rank == 0) {
    logChoice(call, inlines ? nullptr : &programs_.get(key));
  }
  if (inlines) {
    handshake_.complete(call);
    return;
  }
  const Program& program = programs_.get(key);
  size_t unitLimit = program.unitLimit;
  if (peers_) {
    handshake_.agreeOnHost(call, nullptr, 0);
  } else {
    unitLimit = handshake_.agree(call, unitLimit);
  }
  executor_.prepare(call, reducer, program, unitLimit);
  executor_.run();
}

void Router::leakBuffers() noexcept {
  handshake_.leakBuffers();
  memory_.leak();
  if (host_) {
    host_->leak();
  }
}

}  // namespace allfold::detail
