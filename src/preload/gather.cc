#include "preload/gather.h"

#include <allfold/reduce.h>

#include <array>
#include <vector>

#include "base/device_pointer.h"
#include "mpi/collective.h"
#include "preload/duplications.h"
#include "preload/environment.h"

namespace allfold::preload {
namespace {

using detail::Collective;

struct Summary {
  uint64_t count;
  Collective collective;
  DataType type;
  Op op;
  Mode mode;
  Algorithm algorithm;
  uint8_t bcubeBase;
  uint16_t unused = 0;

  bool operator==(const Summary&) const = default;
};

/// One size whatever the call, so that ranks that disagree still meet. Small inputs ride in it.
struct Card {
  Summary summary;
  Standing standing;
  bool validSettings;
  bool objects;
  std::array<std::byte, 6> unused{};
  std::array<std::byte, 88> input{};
};
static_assert(std::has_unique_object_representations_v<Card>);

size_t askMpi(int (*function)(MPI_Comm, int*), MPI_Comm comm) {
  int answer = 0;
  function(comm, &answer);
  return static_cast<size_t>(answer);
}

}  // namespace

Ranks::Ranks(MPI_Comm of)
    : comm(of), own(askMpi(PMPI_Comm_rank, of)), count(askMpi(PMPI_Comm_size, of)) {}

Gather::Gather(const Ranks& ranks, const detail::Arguments& arguments, const Standing& standing)
    : ranks_(ranks), arguments_(arguments), standing_(standing) {
  const Options& options = environment().options;
  Card own{{arguments.count, arguments.collective, arguments.reduction.type().value_or(DataType{}),
            arguments.reduction.op().value_or(Op{}), options.mode.value_or(Mode{}),
            options.algorithm.value_or(Algorithm{}),
            static_cast<uint8_t>(options.bcubeBase.value_or(0))},
           standing,
           environment().valid,
           arguments.objection != nullptr || hasForeignGpus() || !inspectBuffers()};
  if (!own.objects && inputBytes_ <= own.input.size()) {
    detail::copyUnlessSame(own.input.data(), arguments.in, inputBytes_);
  }
  auto* cards = reinterpret_cast<Card*>(memory_.reserve(ranks.count * sizeof(Card)));
  cards[ranks.own] = own;
  exchange(sizeof(Card));
  for (const Card& card : std::span(cards, ranks.count)) {
    anyObjects_ = anyObjects_ || card.objects;
    standing_.serial = card.standing.serial == standing_.serial ? standing_.serial : 0;
    standing_.spent = std::max(standing_.spent, card.standing.spent);
    standing_.full = standing_.full || card.standing.full;
    agreed_ = agreed_ && card.validSettings && card.summary == own.summary;
  }
}

/// Whether a Communicator would accept them.
bool Gather::inspectBuffers() {
  try {
    const size_t bytes = detail::checkedBytes(arguments_.count, arguments_.reduction.elementSize());
    const bool scatters = arguments_.collective == Collective::reduceScatter;
    inputBytes_ = detail::checkedBytes(bytes, scatters ? ranks_.count : 1);
    detail::checkBuffer(arguments_.in, inputBytes_, "input");
    detail::checkBuffer(arguments_.out, bytes, "output");
    if (bytes > 0) {
      detail::checkOnHost(arguments_.in, "input");
      detail::checkOnHost(arguments_.out, "output");
    }
    const uintptr_t ownBlock =
        detail::addressOf(arguments_.in) + (scatters ? ranks_.own * bytes : 0);
    detail::checkOverlap(arguments_.in, inputBytes_, arguments_.out, bytes,
                         detail::addressOf(arguments_.out) == ownBlock);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Nonblocking whether or not this rank has a timeout, since the two forms do not match each other.
void Gather::exchange(size_t bytesPerRank) {
  detail::WaitPolicy policy;
  policy.timeout = environment().options.timeout.value_or(policy.timeout);
  policy.assist = [] { return detail::Nanoseconds::zero(); };  // A sleeping rank moves no messages.
  // Every rank starts its collectives in one order, so a duplication needs nothing more to end.
  for (detail::Backoff backoff(policy, 0); isBeingDuplicated(ranks_.comm);) {
    backoff.rest(Error::kNoRank);
  }
  detail::runCollective("MPI_Iallgather", memory_, policy, [&](MPI_Request* request) {
    return PMPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, memory_.data(),
                           static_cast<int>(bytesPerRank), MPI_BYTE, ranks_.comm, request);
  });
}

void Gather::finish() {
  size_t first = offsetof(Card, input);
  size_t pitch = sizeof(Card);
  if (inputBytes_ > sizeof(Card::input)) {
    first = 0;
    pitch = inputBytes_;
    std::memcpy(memory_.reserve(ranks_.count * pitch) + ranks_.own * pitch, arguments_.in, pitch);
    exchange(pitch);
  }
  if (arguments_.collective == Collective::reduceScatter) {
    first += inputBytes_ / ranks_.count * ranks_.own;
  }
  std::vector<const void*> inputs(ranks_.count);
  for (size_t rank = 0; rank < inputs.size(); ++rank) {
    inputs[rank] = memory_.data() + first + rank * pitch;
  }
  fold(arguments_.out, inputs, arguments_.count, arguments_.reduction);
}

}  // namespace allfold::preload
