#include "jobs/mixer.h"

#include <thread>

namespace allfold::test {

constexpr size_t kMostBytes = size_t{1} << 21;  // Of a buffer.

Mixer::Mixer(Communicator comm, unsigned seed, size_t cases)
    : comm_(std::move(comm)), shared_(seed), own_(seed * 1000 + comm_.rank()) {
  while (cases_.size() < cases) {
    cases_.push_back(draw());
  }
  std::ranges::stable_sort(cases_, {}, [](const Case& c) { return c.count * sizeOf(c.pair.type); });
  sharedIn_ = comm_.allocate(kMostBytes);
  sharedOut_ = comm_.allocate(kMostBytes);
}

Mixer::Case Mixer::draw() {
  static const std::vector<Pair> pairs = allPairs();
  const auto size = static_cast<size_t>(comm_.size());
  const auto rank = static_cast<size_t>(comm_.rank());
  Case drawn{static_cast<Kind>(shared_() % 11 % 9),
             pairs[shared_() % pairs.size()],
             0,
             static_cast<int>(shared_() % size),
             {},
             {}};
  const uint64_t bytes = (uint64_t{1} << (4 + shared_() % 18)) / size;
  drawn.count = drawn.kind == Kind::barrier ? 0 : shared_() % (1 + bytes / sizeOf(drawn.pair.type));
  const size_t blocks = drawn.kind == Kind::reduceScatter || drawn.kind == Kind::alltoall ||
                                drawn.kind == Kind::scatter
                            ? size
                            : 1;
  std::vector<Bytes> inputs(size);
  for (Bytes& input : inputs) {
    input = randomValues(drawn.pair.type, drawn.count * blocks, shared_());
  }
  drawn.in = inputs[rank];
  const auto expectFrom = [&](const Bytes& all) {
    std::ranges::copy(
        std::span(all).subspan(rank % blocks * all.size() / blocks, all.size() / blocks),
        std::back_inserter(drawn.expected));
  };
  if ((drawn.kind == Kind::reduce || drawn.kind == Kind::gather) && drawn.root != comm_.rank()) {
    return drawn;
  }
  if (drawn.kind == Kind::allgather || drawn.kind == Kind::gather || drawn.kind == Kind::alltoall) {
    std::ranges::for_each(inputs, expectFrom);
  } else if (drawn.kind == Kind::broadcast || drawn.kind == Kind::scatter) {
    expectFrom(inputs[static_cast<size_t>(drawn.root)]);
  } else {
    expectFrom(expectedFold(drawn.pair, inputs));
  }
  return drawn;
}

void Mixer::call(const Case& chosen, const std::byte* in, std::byte* out, bool inPlace) {
  const Reduction reduction = chosen.pair.on(comm_.rank());
  switch (chosen.kind) {
    case Kind::allreduce:
      comm_.allreduce(inPlace ? out : in, out, chosen.count, reduction);
      break;
    case Kind::reduceScatter:
      comm_.reduceScatter(in, out, chosen.count, reduction);
      break;
    case Kind::allgather:
      comm_.allgather(in, out, chosen.count, chosen.pair.type);
      break;
    case Kind::reduce:
      comm_.reduce(inPlace ? out : in, out, chosen.count, reduction, chosen.root);
      break;
    case Kind::broadcast:
      comm_.broadcast(out, chosen.count, chosen.pair.type, chosen.root);
      break;
    case Kind::alltoall:
      comm_.alltoall(inPlace ? out : in, out, chosen.count, chosen.pair.type);
      break;
    case Kind::gather:
      comm_.gather(in, out, chosen.count, chosen.pair.type, chosen.root);
      break;
    case Kind::scatter:
      comm_.scatter(in, out, chosen.count, chosen.pair.type, chosen.root);
      break;
    default:
      comm_.barrier();
      break;
  }
}

testing::AssertionResult Mixer::step() {
  // Mostly the small ones, whose calls follow each other most closely.
  const double unit = std::uniform_real_distribution<double>()(shared_);
  const Case& chosen =
      cases_[static_cast<size_t>(unit * unit * unit * static_cast<double>(cases_.size()))];
  const bool inPlace = own_() % 2 == 0;
  // In a third of the calls, each rank is likely to have each of its buffers in shared memory.
  const bool shares = shared_() % 3 == 0;
  const auto isShared = [&] { return shares && own_() % 8 != 0; };
  const size_t bytes = std::max(chosen.in.size(), chosen.expected.size());
  out_.resize(std::max(out_.size(), bytes));
  std::byte* out = isShared() ? sharedOut_.data<std::byte>() : out_.data();
  std::fill_n(out, bytes, std::byte{0x77});
  if (inPlace || chosen.kind == Kind::broadcast) {
    std::ranges::copy(chosen.in, out);
  }
  const std::byte* in = chosen.in.data();
  if (isShared()) {
    in = std::ranges::copy(chosen.in, sharedIn_.data<std::byte>()).out - chosen.in.size();
  }
  if (own_() % 1000 == 0) {  // At times long enough for the others to fall asleep.
    std::this_thread::sleep_for(std::chrono::microseconds(own_() % (1U << (own_() % 13))));
  }
  if (chosen.kind == Kind::allreduce && own_() % 16 == 0) {
    comm_.allreduceAsync(in, out, chosen.count, chosen.pair.on(comm_.rank())).wait();
  } else {
    call(chosen, in, out, inPlace);
  }
  if (std::ranges::equal(std::span(out, chosen.expected.size()), chosen.expected)) {
    return testing::AssertionSuccess();
  }
  return sameValues(chosen.pair.type, out, chosen.expected)
         << " in collective " << static_cast<int>(chosen.kind) << " of " << chosen.count << ", "
         << chosen.pair;
}

}  // namespace allfold::test
