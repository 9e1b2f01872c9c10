#include "verifier/verifier.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/text.h"
#include "verifier/terms.h"

namespace allfold::test {
namespace {

using namespace detail;

/// An expression over the ranks' inputs, at one unit of their inputs.
struct Value {
  Term term = Terms::kNone;
  uint16_t unit = 0;
  Form form = Form::element;
};

/// A rank's use of a byte. Stages count from 1 here.
struct Use {
  int rank;
  uint32_t stage;
  bool writes;
};

/// For each element of a unit.
struct Byte {
  Value value;
  uint32_t sentIn = 0;
  uint32_t receivedIn = 0;
  std::vector<Use> uses;  // Since the last write, and with it. Only where ranks share memory.
};

enum class Overlap : uint8_t { none, ownBlock, whole };

class Simulation {
 public:
  Simulation(const std::vector<Program>& programs, const Topology& topology, Overlap overlap)
      : programs_(programs),
        key_(programs[0].key),
        pattern_(key_.problem.pattern()),
        topology_(topology),
        size_(topology.size()),
        units_(programs[0].units) {
    for (int rank = 0; rank < size_; ++rank) {
      setUp(rank, overlap);
    }
  }

  void run() {
    const size_t stages = programs_[0].stages.size();
    for (int rank = 0; rank < size_; ++rank) {
      require(programOf(rank).stages.size() == stages && programOf(rank).units == units_, rank,
              "has another number of stages or units, so pipelined segments would deadlock");
    }
    for (stage_ = 1; stage_ <= stages; ++stage_) {
      await();
      for (int rank = 0; rank < size_; ++rank) {
        for (const Step& step : stageOf(rank).steps) {
          runStep(rank, step);
        }
      }
      deliver();
    }
    for (int rank = 0; rank < size_; ++rank) {
      checkReturn(rank);
    }
    checkOutputs();
  }

 private:
  struct Memory {
    std::vector<Byte> bytes;
    std::array<size_t, 4> starts{};  // By Space.
    std::array<size_t, 4> sizes{};
    std::vector<uint32_t> seen;  // By member: the last stage that it is known to have finished.
  };

  void require(bool condition, int rank, const char* flaw) const {
    if (!condition) {
      throw Flaw(concat("stage ", stage_, ", rank ", rank, ": ", flaw));
    }
  }

  const Program& programOf(int rank) const { return programs_[static_cast<size_t>(rank)]; }
  const Stage& stageOf(int rank) const { return programOf(rank).stages[stage_ - 1]; }
  Memory& memoryOf(int rank) { return memories_[static_cast<size_t>(rank)]; }
  std::span<const int> membersOf(int rank) const {
    return topology_.members(topology_.hostOf(rank));
  }
  bool gives(int rank) const { return Pattern::includes(pattern_.givers, rank, key_.problem.root); }
  bool gets(int rank) const { return Pattern::includes(pattern_.getters, rank, key_.problem.root); }

  void setUp(int rank, Overlap overlap) {
    const size_t all = static_cast<size_t>(size_) * units_;
    const size_t in = !gives(rank) ? 0 : pattern_.scatters() ? all : units_;
    const size_t out = !gets(rank) ? 0 : pattern_.gathers() ? all : units_;
    const Program& program = programOf(rank);
    Memory& memory = memories_.emplace_back();
    memory.sizes = {in, out, program.scratchBytes, program.slotBytes};
    memory.starts = {0, in, in + out, in + out + program.scratchBytes};
    if (overlap != Overlap::none && in > 0 && out > 0) {
      const size_t own =
          overlap == Overlap::ownBlock ? static_cast<size_t>(topology_.positionOf(rank)) : 0;
      memory.starts[0] = pattern_.gathers() ? own : 0;
      memory.starts[1] = pattern_.scatters() ? own : 0;
    }
    memory.bytes.resize(memory.starts.back() + memory.sizes.back());
    for (size_t i = 0; i < in; ++i) {
      memory.bytes[memory.starts[0] + i].value = {terms_.input(rank), static_cast<uint16_t>(i)};
    }
    memory.seen.resize(membersOf(rank).size());
  }

  // A rank also learns what those it waits for had learnt.
  void await() {
    std::vector<std::vector<uint32_t>> before;
    for (const Memory& memory : memories_) {
      before.push_back(memory.seen);
    }
    for (int rank = 0; rank < size_; ++rank) {
      std::vector<uint32_t>& seen = memoryOf(rank).seen;
      for (const int member : stageOf(rank).awaited) {
        require(stage_ > 1 && std::cmp_less(member, seen.size()), rank, "waits for nothing");
        const auto index = static_cast<size_t>(member);
        std::ranges::transform(seen, before[static_cast<size_t>(membersOf(rank)[index])],
                               seen.begin(), std::ranges::max);
        seen[index] = stage_ - 1;
      }
    }
  }

  bool isOver(int rank, const Use& use) {
    return use.rank == rank ||
           memoryOf(rank).seen[static_cast<size_t>(topology_.indexOnHost(use.rank))] >= use.stage;
  }

  /// `stage` is the one by whose end the use is over.
  std::span<Byte> use(int rank, const Place& place, const Piece& piece, Form form, bool writes,
                      uint32_t stage) {
    const bool isOwn = place.member == Place::kOwn;
    require(isOwn || std::cmp_less(place.member, membersOf(rank).size()), rank,
            "reaches beyond its host");
    require(isOwn || place.space == Space::slot ||
                (place.space == Space::input && readsInputs(key_.access)) ||
                (place.space == Space::output && writes && writesOutputs(key_.access)),
            rank, "reaches memory that is not shared");
    require(!writes || place.space != Space::input, rank, "writes the input");
    Memory& memory = memoryOf(isOwn ? rank : membersOf(rank)[static_cast<size_t>(place.member)]);
    const auto space = static_cast<size_t>(place.space);
    const size_t length = piece.units * key_.sizeOf(form);
    const size_t offset = place.offset + place.skipped * key_.sizeOf(form);
    require(offset + length <= memory.sizes[space], rank, "goes out of bounds");
    const std::span bytes = std::span(memory.bytes).subspan(memory.starts[space] + offset, length);
    for (Byte& byte : programOf(rank).usesHost ? bytes : bytes.first(0)) {
      for (const Use& earlier : byte.uses) {
        require((!writes && !earlier.writes) || isOver(rank, earlier), rank,
                "races with another rank");
      }
      if (writes) {
        byte.uses.clear();
      }
      byte.uses.push_back({rank, stage, writes});
    }
    return bytes;
  }

  std::vector<Value> read(int rank, std::span<const Byte> bytes, Form form) {
    std::vector<Value> values;
    for (size_t i = 0; i < bytes.size(); ++i) {
      const Value& value = bytes[i].value;
      require(value.term != Terms::kNone, rank, "reads what was never written");
      if (i % key_.sizeOf(form) == 0) {
        values.push_back(value);
      }
      require(value.form == form && value.term == values.back().term &&
                  value.unit == values.back().unit,
              rank, "reads values that do not match its form");
    }
    return values;
  }

  void checkPiece(int rank, const Piece& piece, std::span<const Value> values) {
    for (size_t i = 0; i < values.size(); ++i) {
      const Value& value = values[i];
      const size_t unit = piece.first + i;
      require(piece.ofOutput
                  ? std::cmp_less(unit, size_) &&
                        value.term == terms_.input(topology_.rankAt(static_cast<int>(unit)))
                  : value.unit == unit && (!pattern_.gathers() || pattern_.scatters()),
              rank, "mixes positions");
    }
  }

  std::vector<Value> resultsOf(const Step& step, const std::vector<std::vector<Value>>& sources) {
    std::vector<Value> results = sources.front();
    std::vector<Term> operands(sources.size());
    for (size_t i = 0; step.folds && i < results.size(); ++i) {
      for (size_t s = 0; s < sources.size(); ++s) {
        const Term term = sources[s][i].term;
        operands[s] = sources[s][i].form != Form::partial ? terms_.load(term) : term;
      }
      const Term result = terms_.fold(operands);
      results[i].term = step.to != Form::partial ? terms_.finish(result) : result;
      results[i].form = step.to;
    }
    return results;
  }

  void runStep(int rank, const Step& step) {
    require(step.folds || (step.sources.size() == 1 && step.outs.size() == 1), rank, "copies many");
    require(
        !step.usesCodec() || (step.outs.size() == 1 && (step.to != Form::partial || !step.folds)),
        rank, "asks too much of a codec");
    std::vector<std::span<Byte>> places;
    std::vector<std::vector<Value>> sources;
    for (const Place& place : step.sources) {
      const Form form = places.size() + step.compressedSources < step.sources.size()
                            ? step.from
                            : Form::compressed;
      places.push_back(use(rank, place, step.piece, form, false, stage_));
      checkPiece(rank, step.piece, sources.emplace_back(read(rank, places.back(), form)));
    }
    const std::vector<Value> results = resultsOf(step, sources);
    for (const Place& place : step.outs) {
      if (!step.folds && place.isOwn(Space::output) &&
          use(rank, place, step.piece, step.to, false, stage_).data() == places.front().data()) {
        continue;  // A copy onto itself writes nothing.
      }
      const std::span<Byte> out = use(rank, place, step.piece, step.to, true, stage_);
      // A later out is a copy of the first, made once the fold has read that far.
      for (const std::span<Byte> in : places) {
        const bool apart = std::less_equal()(in.data() + in.size(), out.data()) ||
                           std::less_equal()(out.data() + out.size(), in.data());
        const bool isCopy = &place != step.outs.data();
        require(apart || (in.data() == out.data() &&
                          (isCopy ? in.size() >= out.size() : step.from == step.to)),
                rank, "writes over a part of an operand");
      }
      for (size_t i = 0; i < out.size(); ++i) {
        out[i].value = results[i / key_.sizeOf(step.to)];
      }
    }
  }

  void requireInOnePiece(int rank, const Piece& piece, const Place& place) const {
    require(!key_.isStrided() || piece.units == 1 || place.space > Space::output, rank,
            "has a message with gaps");
  }

  void deliver() {
    struct Arrival {
      int peer;
      Form form;
      std::vector<Value> values;
    };
    std::vector<std::vector<Arrival>> arriving(programs_.size());
    for (int rank = 0; rank < size_; ++rank) {
      for (const auto& [peer, piece, form, place] : stageOf(rank).sends) {
        require(peer >= 0 && peer < size_ && peer != rank, rank, "sends to no peer");
        require(key_.access == Access::network || topology_.hostOf(peer) != topology_.hostOf(rank),
                rank, "uses the network within its host");
        require(key_.problem.compressed == (form == Form::compressed) ||
                    topology_.hostOf(peer) == topology_.hostOf(rank),
                rank, "sends the wrong form to another host");
        requireInOnePiece(rank, piece, place);
        const std::span<Byte> bytes = use(rank, place, piece, form, false, stage_ + 1);
        for (Byte& byte : bytes) {
          byte.sentIn = stage_;
        }
        arriving[static_cast<size_t>(peer)].push_back({rank, form, read(rank, bytes, form)});
        checkPiece(rank, piece, arriving[static_cast<size_t>(peer)].back().values);
      }
    }
    for (int rank = 0; rank < size_; ++rank) {
      std::vector<NetworkTransfer> receives = stageOf(rank).receives;
      std::ranges::stable_sort(receives, {}, &NetworkTransfer::peer);
      const std::vector<Arrival>& sends = arriving[static_cast<size_t>(rank)];
      require(std::ranges::equal(sends, receives, {}, &Arrival::peer, &NetworkTransfer::peer) &&
                  (sends.empty() || stage_ < programOf(rank).stages.size()),
              rank, "has a message without its other end in this stage, and would deadlock");
      for (size_t i = 0; i < sends.size(); ++i) {
        const auto& [peer, piece, form, place] = receives[i];
        require(piece.units == sends[i].values.size() && form == sends[i].form, rank,
                "has a receive that does not match the send");
        checkPiece(rank, piece, sends[i].values);
        requireInOnePiece(rank, piece, place);
        const std::span<Byte> to = use(rank, place, piece, form, true, stage_ + 1);
        for (size_t at = 0; at < to.size(); ++at) {
          require(to[at].sentIn != stage_ && to[at].receivedIn != stage_, rank,
                  "overwrites what is in flight");
          to[at].value = sends[i].values[at / key_.sizeOf(form)];
          to[at].receivedIn = stage_;
        }
      }
    }
  }

  void checkReturn(int rank) {
    const Memory& memory = memoryOf(rank);
    for (const Byte& byte :
         std::span(memory.bytes)
             .first(programOf(rank).drains ? memory.bytes.size() : memory.starts[2])) {
      require(std::ranges::all_of(byte.uses, [&](const Use& one) { return isOver(rank, one); }),
              rank, "returns while another rank may use its memory");
    }
  }

  const Value& outputOf(int rank, size_t index) {
    return memoryOf(rank).bytes[memoryOf(rank).starts[1] + index].value;
  }

  void checkOutputs() {
    std::vector<int> everyRank(programs_.size());
    std::iota(everyRank.begin(), everyRank.end(), 0);
    std::vector<Term> loaded(everyRank.size());
    std::ranges::transform(everyRank, loaded.begin(),
                           [&](int rank) { return terms_.load(terms_.input(rank)); });
    const Term oneOrder = terms_.finish(terms_.fold(loaded));
    std::set<Term> complete;
    for (const int rank : everyRank) {
      for (size_t i = 0; i < memoryOf(rank).sizes[1]; ++i) {
        const auto& [term, unit, form] = outputOf(rank, i);
        require(term != Terms::kNone, rank, "leaves an output unwritten");
        require(std::cmp_equal(unit, pattern_.scatters() ? topology_.positionOf(rank) : i % units_),
                rank, "puts a result at another position");
        if (!pattern_.folds) {
          const int giver =
              pattern_.gathers() ? topology_.rankAt(static_cast<int>(i)) : key_.problem.root;
          require(term == terms_.input(giver), rank, "copies the wrong value");
          continue;
        }
        require(!complete.insert(term).second || terms_.ranksIn(term) == everyRank, rank,
                "does not count each input exactly once");
        require(key_.problem.mode == Mode::relaxed || key_.problem.compressed || term == oneOrder,
                rank, "does not keep the one order, rounded once");
        require(!pattern_.foldsForAll() || term == outputOf(0, i).term, rank,
                "has other bits than rank 0");
      }
    }
  }

  const std::vector<Program>& programs_;
  const ProgramKey& key_;
  const Pattern& pattern_;
  const Topology& topology_;
  int size_;
  size_t units_;
  Terms terms_;
  std::vector<Memory> memories_;
  uint32_t stage_ = 0;
};

Cost costOf(const std::vector<Program>& programs, const Topology& topology) {
  Cost busiest;
  std::vector<double> links(2 * static_cast<size_t>(topology.hostCount()));
  for (int rank = 0; rank < topology.size(); ++rank) {
    const Program& program = programs[static_cast<size_t>(rank)];
    Cost cost{program.stages.size() - 1};
    for (const Stage& stage : program.stages) {
      for (const NetworkTransfer& send : stage.sends) {
        const double blocks = static_cast<double>(send.piece.units) / program.units;
        ++cost.messages;
        (send.form == Form::partial ? cost.partials : cost.elements) += blocks;
        links[2 * static_cast<size_t>(topology.hostOf(rank))] += blocks;
        links[2 * static_cast<size_t>(topology.hostOf(send.peer)) + 1] += blocks;
      }
    }
    if (cost.elements + cost.partials >= busiest.elements + busiest.partials - 1e-9) {
      busiest = cost;
    }
  }
  busiest.busiestLink = std::ranges::max(links);
  return busiest;
}

}  // namespace

ProgramKey keyOf(const Problem& problem, Access access) {
  return {problem, access, 1, problem.mode == Mode::relaxed ? 1U : 2U};
}

std::vector<Program> lowerAll(const ProgramKey& key, const Topology& topology) {
  std::vector<Program> programs;
  for (int rank = 0; rank < topology.size(); ++rank) {
    programs.push_back(lower(key, topology, rank));
  }
  return programs;
}

Cost verify(const std::vector<Program>& programs, const Topology& topology) {
  const Pattern& pattern = programs[0].key.problem.pattern();
  Simulation(programs, topology, Overlap::none).run();
  if (!(pattern.scatters() && pattern.gathers())) {
    Simulation(programs, topology, Overlap::ownBlock).run();
  }
  // Otherwise the executor packs such a call, or stages it.
  if (pattern.scatters() && (pattern.folds || pattern.gathers()) &&
      programs[0].key.access == Access::staged &&
      std::ranges::none_of(programs, &Program::needsPlain)) {
    Simulation(programs, topology, Overlap::whole).run();
  }
  return costOf(programs, topology);
}

}  // namespace allfold::test
