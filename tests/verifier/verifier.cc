#include "verifier/verifier.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/text.h"
#include "verifier/terms.h"

namespace allfold::test {
namespace {

using namespace detail;

/// What a buffer holds: an expression over the ranks' inputs at `position`.
struct Value {
  Term term = Terms::kNone;
  uint32_t position = 0;
  uint32_t sentIn = 0;  // The last round, from 1, in which it was in flight.
  uint32_t receivedIn = 0;
};

class Simulation {
 public:
  Simulation(const std::vector<Schedule>& schedules, const Problem& problem,
             const Topology& topology, bool inPlace)
      : schedules_(schedules), problem_(problem), topology_(topology), inPlace_(inPlace) {
    for (int rank = 0; rank < topology.size(); ++rank) {
      setUp(rank);
    }
  }

  void run() {
    for (int rank = 0; rank < topology_.size(); ++rank) {
      require(scheduleOf(rank).roundCount() == schedules_[0].roundCount(), rank,
              "has another number of rounds, so pipelined segments would deadlock");
    }
    for (round_ = 0; round_ < schedules_[0].roundCount(); ++round_) {
      deliver();
      for (int rank = 0; rank < topology_.size(); ++rank) {
        for (const FoldStep& step : scheduleOf(rank).round(round_).folds) {
          fold(rank, step);
        }
      }
    }
    checkOutputs();
  }

 private:
  struct Memory {
    std::vector<Value> values;
    std::array<size_t, kSpaceCount> starts{};
    std::array<size_t, kSpaceCount> sizes{};
  };

  void require(bool condition, int rank, const char* flaw) const {
    if (!condition) {
      throw Flaw(concat("round ", round_, ", rank ", rank, ": ", flaw));
    }
  }

  const Schedule& scheduleOf(int rank) const { return schedules_[static_cast<size_t>(rank)]; }
  bool is(Collective collective) const { return problem_.collective == collective; }
  bool reduces() const { return !is(Collective::allgather) && !is(Collective::broadcast); }

  void setUp(int rank) {
    const size_t count = problem_.count;
    const size_t blocks = static_cast<size_t>(topology_.size() - 1) * problem_.blockStride + count;
    const size_t ownBlock = static_cast<size_t>(rank) * problem_.blockStride;
    const size_t inSize = is(Collective::reduceScatter) ? blocks : count;
    const bool hasOutput = !is(Collective::reduce) || rank == problem_.root;
    const size_t outSize = is(Collective::allgather) ? blocks : count * (hasOutput ? 1 : 0);
    const Schedule& schedule = scheduleOf(rank);
    const size_t elements = schedule.scratch(Form::element);
    Memory& memory = memories_.emplace_back();
    memory.sizes = {inSize, outSize, elements, schedule.scratch(Form::partial)};
    memory.starts = {0, inSize, inSize + outSize, inSize + outSize + elements};
    if (inPlace_ || is(Collective::broadcast)) {
      memory.starts[0] = is(Collective::allgather) ? ownBlock : 0;
      memory.starts[1] = is(Collective::reduceScatter) ? ownBlock : 0;
    }
    memory.values.resize(memory.starts.back() + memory.sizes.back());
    for (size_t i = 0; i < inSize; ++i) {
      memory.values[memory.starts[0] + i] = {terms_.input(rank), static_cast<uint32_t>(i)};
    }
  }

  std::span<Value> at(int rank, const Region& region) {
    Memory& memory = memories_[static_cast<size_t>(rank)];
    const auto space = static_cast<size_t>(region.space);
    bool inside =
        region.offset <= memory.sizes[space] && region.count <= memory.sizes[space] - region.offset;
    if (region.space <= Space::output) {  // What lies between the blocks is another segment's.
      inside = inside && region.offset % problem_.blockStride + region.count <= problem_.count;
    }
    require(inside, rank, "goes out of bounds");
    return std::span(memory.values).subspan(memory.starts[space] + region.offset, region.count);
  }

  std::span<Value> writable(int rank, const Region& region) {
    require(region.space != Space::input, rank, "writes the input");
    return at(rank, region);
  }

  void deliver() {
    const auto stamp = static_cast<uint32_t>(round_ + 1);
    const Link link = schedules_[0].round(round_).link;
    std::vector<std::vector<Transfer>> arriving(schedules_.size());
    for (int rank = 0; rank < topology_.size(); ++rank) {
      const Round round = scheduleOf(rank).round(round_);
      require(round.link == link, rank, "uses another link, and would deadlock");
      for (const auto& [peer, region] : round.sends) {
        require(peer >= 0 && peer < topology_.size() && peer != rank, rank, "sends to no peer");
        require(link == Link::network || topology_.hostOf(peer) == topology_.hostOf(rank), rank,
                "sends to another host through shared memory");
        for (Value& value : at(rank, region)) {
          require(value.term != Terms::kNone, rank, "reads what was never written");
          value.sentIn = stamp;
        }
        arriving[static_cast<size_t>(peer)].push_back({rank, region});
      }
    }
    for (int rank = 0; rank < topology_.size(); ++rank) {
      const auto posted = scheduleOf(rank).round(round_).receives;
      std::vector<Transfer> receives(posted.begin(), posted.end());
      std::ranges::stable_sort(receives, {}, &Transfer::peer);
      const std::vector<Transfer>& sends = arriving[static_cast<size_t>(rank)];
      require(std::ranges::equal(sends, receives, {}, &Transfer::peer, &Transfer::peer), rank,
              "has a message without its other end in this round, and would deadlock");
      for (size_t i = 0; i < sends.size(); ++i) {
        receive(rank, receives[i].region, sends[i], stamp);
      }
    }
  }

  void receive(int rank, const Region& region, const Transfer& send, uint32_t stamp) {
    require(region.count == send.region.count && formOf(region.space) == formOf(send.region.space),
            rank, "has a receive that does not match the send");
    const std::span<Value> from = at(send.peer, send.region);
    const std::span<Value> to = writable(rank, region);
    for (size_t i = 0; i < to.size(); ++i) {
      require(to[i].sentIn != stamp && to[i].receivedIn != stamp, rank,
              "overwrites what is in flight");
      to[i] = {from[i].term, from[i].position, 0, stamp};
    }
  }

  void fold(int rank, const FoldStep& step) {
    const std::span<Value> out = writable(rank, step.out);
    const auto regions = scheduleOf(rank).sources(step);
    const Form from = formOf(regions[0].space);
    std::vector<std::span<Value>> sources;
    for (const Region& region : regions) {
      const std::span<Value> in = sources.emplace_back(at(rank, region));
      require(formOf(region.space) == from && in.size() == out.size(), rank,
              "folds operands that do not match");
      require(in.data() == out.data() || in.data() + in.size() <= out.data() ||
                  out.data() + out.size() <= in.data(),
              rank, "folds over a part of an operand");
    }
    std::vector<Term> operands(sources.size());
    for (size_t i = 0; i < out.size(); ++i) {
      for (size_t s = 0; s < sources.size(); ++s) {
        const Value& value = sources[s][i];
        require(value.term != Terms::kNone, rank, "reads what was never written");
        require(value.position == sources[0][i].position, rank, "mixes positions");
        operands[s] = from == Form::element && reduces() ? terms_.load(value.term) : value.term;
      }
      const Term result = terms_.fold(operands);
      const bool rounds = formOf(step.out.space) == Form::element && reduces();
      out[i] = {rounds ? terms_.finish(result) : result, sources[0][i].position};
    }
  }

  void checkOutputs() {
    std::vector<int> everyRank(schedules_.size());
    std::iota(everyRank.begin(), everyRank.end(), 0);
    std::vector<Term> loaded(everyRank.size());
    std::ranges::transform(everyRank, loaded.begin(),
                           [&](int rank) { return terms_.load(terms_.input(rank)); });
    const Term oneOrder = terms_.finish(terms_.fold(loaded));
    std::set<Term> complete;
    for (const int rank : everyRank) {
      if (!reduces()) {
        checkCopies(rank);
      } else if (!is(Collective::reduce) || rank == problem_.root) {
        const std::span<Value> out = at(rank, problem_.output());
        const size_t first =
            is(Collective::reduceScatter) ? static_cast<size_t>(rank) * problem_.blockStride : 0;
        for (size_t i = 0; i < out.size(); ++i) {
          const Term term = out[i].term;
          require(term != Terms::kNone, rank, "leaves an output unwritten");
          require(out[i].position == first + i, rank, "puts a result at another position");
          require(!complete.insert(term).second || terms_.ranksIn(term) == everyRank, rank,
                  "does not count each input exactly once");
          require(problem_.mode == Mode::relaxed || term == oneOrder, rank,
                  "does not keep the one order, rounded once");
          require(!is(Collective::allreduce) || term == at(0, problem_.output())[i].term, rank,
                  "has other bits than rank 0");
        }
      }
    }
  }

  void checkCopies(int rank) {
    for (int block = 0; block < (is(Collective::allgather) ? topology_.size() : 1); ++block) {
      const Term source = terms_.input(is(Collective::allgather) ? block : problem_.root);
      const std::span<Value> out = at(
          rank, {Space::output, static_cast<size_t>(block) * problem_.blockStride, problem_.count});
      for (size_t i = 0; i < out.size(); ++i) {
        require(out[i].term == source && out[i].position == i, rank, "copies the wrong value");
      }
    }
  }

  const std::vector<Schedule>& schedules_;
  const Problem& problem_;
  const Topology& topology_;
  bool inPlace_;
  Terms terms_;
  std::vector<Memory> memories_;
  size_t round_ = 0;
};

Cost costOf(const Schedule& schedule) {
  Cost cost{schedule.roundCount()};
  for (size_t index = 0; index < cost.rounds; ++index) {
    const Round round = schedule.round(index);
    for (const Transfer& send : round.link == Link::network ? round.sends : round.sends.first(0)) {
      ++cost.messages;
      (send.region.space == Space::partials ? cost.partials : cost.elements) += send.region.count;
    }
  }
  return cost;
}

}  // namespace

std::vector<Schedule> buildAll(const Problem& problem, const Topology& topology) {
  std::vector<Schedule> schedules(static_cast<size_t>(topology.size()));
  for (int rank = 0; rank < topology.size(); ++rank) {
    buildSchedule(schedules[static_cast<size_t>(rank)], problem, topology, rank);
  }
  return schedules;
}

Cost verify(const std::vector<Schedule>& schedules, const Problem& problem,
            const Topology& topology) {
  for (const bool inPlace : {false, true}) {
    Simulation(schedules, problem, topology, inPlace).run();
  }
  Cost busiest;
  for (const Schedule& schedule : schedules) {
    const Cost cost = costOf(schedule);
    if (cost.elements + cost.partials >= busiest.elements + busiest.partials) {
      busiest = cost;
    }
  }
  return busiest;
}

}  // namespace allfold::test
