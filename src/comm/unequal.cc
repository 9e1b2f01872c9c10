#include "comm/unequal.h"

#include "base/bytes.h"

namespace allfold::detail {
namespace {

// The fixed cost of one more call, as the number of bytes that take as long.
constexpr size_t kCallBytes = 256 * kKiB;

size_t countOfBlock(const Call& call, int rank) {
  return call.block(call.pattern().gathers() ? call.size + rank : rank).count;
}

// Chooses the length of the heads that costs least. The room for the heads is charged at half,
// since its unfilled part sends no bytes over the network.
size_t bestHeadCount(const Call& call) {
  const size_t perCall = kCallBytes / call.reducer.elementSize;
  const auto costOf = [&](size_t head) {
    size_t cost = head / 2 * static_cast<size_t>(call.size);
    for (int rank = 0; rank < call.size; ++rank) {
      const size_t count = countOfBlock(call, rank);
      cost += count > head ? perCall + count - head : 0;
    }
    return cost;
  };
  size_t best = call.count;
  size_t least = best / 2 * static_cast<size_t>(call.size);
  for (size_t head = best / 2; head > 0 && least > perCall; head /= 2) {
    if (const size_t cost = costOf(head); cost < least) {
      best = head;
      least = cost;
    }
  }
  return best;
}

}  // namespace

// The output of a reduce-scatter may overlap the start of its input. With the heads first and the
// rests in rank order, each call overwrites only input that has been read already.
void performUnequal(const Call& call, const std::function<void(const Call&)>& perform) {
  Call heads = call;
  heads.count = bestHeadCount(call);
  perform(heads);
  const size_t size = call.storedSize();
  const bool folds = call.pattern().folds;
  for (int owner = 0; owner < call.size && heads.count < call.count; ++owner) {
    if (countOfBlock(call, owner) <= heads.count) {
      continue;
    }
    const bool isOwn = owner == call.rank;
    Call rest = call;
    rest.collective = folds ? Collective::reduce : Collective::broadcast;
    rest.root = owner;
    rest.variable = nullptr;
    rest.count = countOfBlock(call, owner) - heads.count;
    rest.in =
        folds || isOwn ? call.in + (call.inputBlock(owner).offset + heads.count) * size : nullptr;
    rest.out = !folds || isOwn ? call.out + (call.outputBlock(owner).offset + heads.count) * size
                               : nullptr;
    rest.aliased = call.aliased && isOwn;
    perform(rest);
    if (isOwn && !folds) {
      copyUnlessSame(rest.out, rest.in, rest.count * size);
    }
  }
}

}  // namespace allfold::detail
