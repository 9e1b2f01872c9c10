#include "race.h"

#include <allfold/index.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "binding.h"
#include "buffers.h"
#include "overlap.h"

namespace bench {
namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

/// One contender, ready to run one workload.
struct Entry {
  Workload workload;
  std::span<const std::byte> input;
  Buffers buffers;
  Call call{};
  Promise promise = Promise::anyOrder;
  Start start{};  // With --overlap, the call in its asynchronous form.
  const Contender* peer = nullptr;
  bool unbound = false;
  std::vector<double> times{};
  std::vector<double> backgroundTimes{};

  void restore() const { buffers.writeInput(input); }
};

class Race {
 public:
  Race(const Settings& settings, allfold::Communicator& comm, std::span<const Contender> peers)
      : settings_(settings),
        comm_(comm),
        calls_(settings.device ? gpu::on(comm) : static_cast<allfold::Collectives&>(comm)),
        peers_(peers) {}

  Row run(Collective collective, const allfold::Reduction& reduction, size_t size, int root) {
    const size_t wanted = size / reduction.elementSize();
    const size_t rowCount = std::min(settings_.viewRow, wanted);
    Workload workload{reduction, wanted, collective, comm_.rank(), comm_.size()};
    const bool inBlocks = workload.hasBlocks();
    const size_t unit = std::max<size_t>(inBlocks ? comm_.size() : rowCount, 1);
    workload.count = wanted / unit * unit;
    workload.data = settings_.data;
    workload.variable = inBlocks && settings_.variable;
    workload.root = root;
    Workload plain = workload;
    plain.reduction = {allfold::DataType::float32, allfold::Op::sum};
    plain.count = workload.bytes() / sizeof(float) / (inBlocks ? unit : 1) * (inBlocks ? unit : 1);

    // In place, MPI's reduce-scatter would leave its result in another block than allfold's, and
    // its alltoall would take a slow path.
    const bool apart = collective == Collective::reduceScatter ||
                       collective == Collective::alltoall ||
                       (settings_.outOfPlace && collective != Collective::broadcast);
    const size_t extent = workload.bytes() * (rowCount > 0 ? 2 : 1);
    const size_t gap = apart ? allfold::roundUp(extent, 4096) : 0;
    std::vector<std::byte> ordinary(settings_.device ? 0 : gap + extent);
    const auto pinned = settings_.device ? gpu::allocatePinned(gap + extent) : nullptr;
    const auto device = settings_.device ? gpu::allocate(gap + extent) : nullptr;
    const allfold::SharedBuffer shared = comm_.allocate(settings_.sharedBuffers ? gap + extent : 0);
    const std::vector<std::byte> input = inputFor(workload);
    const bool hasBaseline = std::ranges::any_of(peers_, &Contender::baseline);
    const std::vector<std::byte> plainInput =
        inputFor({plain.reduction, hasBaseline ? plain.count : 0});

    std::byte* host = pinned ? pinned.get() : ordinary.data();
    const size_t rowBytes = rowCount > 0 ? rowCount * reduction.elementSize() : input.size();
    const Buffers own{settings_.sharedBuffers ? shared.data<std::byte>() : host,
                      device.get(),
                      gap,
                      extent,
                      rowBytes,
                      2 * rowBytes};
    std::vector<Entry> entries{
        {workload, input, own, prepare(workload, own, rowCount), promiseOf(comm_)}};
    if (overlaps()) {
      entries.front().start = prepareAllfoldAsync(calls_, workload, own.host, own.host + gap);
    }
    for (const Contender& peer : peers_) {
      const Workload& its = peer.baseline ? plain : workload;
      const Buffers buffers{host, device.get(), gap, its.bytes(), its.bytes(), 0};
      addPeer(entries, peer, {its, peer.baseline ? plainInput : input, buffers});
    }
    takeTurns(entries);
    Row row = finishAll(entries);
    comm_.barrier();  // A peer's buffers must outlive its last messages.
    return row;
  }

 private:
  /// Adds `entry` with the peer's call, once for each binding in which the peer has one.
  void addPeer(std::vector<Entry>& entries, const Contender& peer, Entry entry) const {
    Buffers& buffers = entry.buffers;
    entry.promise = peer.promise;
    entry.peer = &peer;
    if (peer.prepareInOwnBuffer) {
      std::tie(entry.call, buffers.host) = peer.prepareInOwnBuffer(entry.workload);
      buffers.device = nullptr;
      entries.push_back(entry);
    }
    for (const bool unbound : {false, true}) {
      const Prepare& prepareCall = unbound ? peer.prepareUnbound : peer.prepare;
      if (const Call call =
              prepareCall ? prepareCall(entry.workload, buffers.host, buffers.host + buffers.gap)
                          : Call()) {
        entry.call = throughHost(call, buffers);
        entry.unbound = unbound;
        entry.start = overlaps() ? asynchronous(entry) : Start();
        entries.push_back(entry);
      }
    }
  }

  bool overlaps() const { return settings_.overlap >= 0; }

  static Start asynchronous(const Entry& entry) {
    if (std::byte* in = entry.buffers.host; entry.peer->prepareAsync) {
      return entry.peer->prepareAsync(entry.workload, in, in + entry.buffers.gap);
    }
    std::optional<Unbound> unbound;
    if (entry.unbound) {
      unbound.emplace();
    }
    return onWorkerThread(entry.call);
  }

  /// The first entry is allfold's. Of a peer's entries, the fastest counts.
  Row finishAll(std::span<Entry> entries) {
    Row row{entries.front().workload, finish(entries.front()), {}, choice_};
    row.peers.resize(peers_.size());
    for (Entry& entry : entries.subspan(1)) {
      const Measurement measured = finish(entry);
      auto& best = row.peers[static_cast<size_t>(entry.peer - peers_.data())];
      best = best && best->microseconds <= measured.microseconds ? *best : measured;
    }
    return row;
  }

  std::vector<std::byte> inputFor(const Workload& workload) const {
    std::vector<std::byte> input(workload.bytes());
    workload.fill(input.data(), comm_.rank());
    return input;
  }

  /// The peers cannot reach a GPU, so there they pay for copies to pinned memory and back.
  static Call throughHost(Call call, const Buffers& buffers) {
    if (buffers.device == nullptr) {
      return call;
    }
    return [call, buffers] {
      gpu::copy(buffers.host, buffers.device, buffers.extent);
      call();
      gpu::copy(buffers.device + buffers.gap, buffers.host + buffers.gap, buffers.extent);
    };
  }

  Call prepare(const Workload& workload, const Buffers& buffers, size_t rowCount) {
    std::byte* in = buffers.device != nullptr ? buffers.device : buffers.host;
    std::byte* out = in + buffers.gap;
    if (rowCount == 0) {
      return prepareAllfold(calls_, workload, in, out);
    }
    const std::array sizes{workload.count / rowCount, rowCount};
    const std::array<ptrdiff_t, 2> strides{2 * static_cast<ptrdiff_t>(rowCount), 1};
    return [=, this] {
      calls_.allreduce({in, sizes, strides}, {out, sizes, strides}, workload.reduction);
    };
  }

  // Contenders alternate, so that a slow moment of the machine hits all of them.
  void takeTurns(std::vector<Entry>& entries) {
    constexpr int kLeastTurns = 7;
    constexpr int kMostTurns = 501;
    constexpr double kMicroseconds = 5e5;
    const int byDefault = static_cast<int>(
        std::clamp<size_t>((size_t{128} << 20) / (entries.front().input.size() + 1), 2, 20));
    const int calls = settings_.iterations > 0 ? settings_.iterations : overlaps() ? 1 : byDefault;
    double spent = 0;
    const auto wanted = [&](int turn) {
      return settings_.turns > 0
                 ? turn < settings_.turns
                 : turn < kLeastTurns || (turn < kMostTurns && spent < kMicroseconds);
    };
    for (int turn = 0; wanted(turn); ++turn) {
      for (Entry& entry : entries) {
        std::optional<Unbound> unbound;
        if (entry.unbound) {
          unbound.emplace();
        }
        // After another contender's long turn, MPI's first call would pay for its housekeeping.
        for (int i = 0; i < (turn == 0 ? settings_.warmups : std::min(settings_.warmups, 2)); ++i) {
          entry.restore();
          entry.call();
        }
        const auto backgroundBefore = backgroundCpuTime();
        double time = timeCalls(entry, calls).count();
        entry.backgroundTimes.push_back(
            Microseconds(backgroundCpuTime() - backgroundBefore).count() / calls);
        if (&entry == entries.data()) {
          choice_ = comm_.describeLastCall();
        }
        comm_.allreduce(&time, &time, 1, allfold::Op::max);
        entry.times.push_back(time / calls);
        spent += time;
      }
    }
  }

  Microseconds timeCalls(const Entry& entry, int calls) {
    const std::chrono::microseconds skew(settings_.skew);
    const Call call = overlaps() ? overlapped(entry.start, Settings::kBuckets,
                                              std::chrono::microseconds(settings_.overlap))
                                 : entry.call;
    Microseconds total{};
    const int together = settings_.rewrite ? 1 : calls;
    for (int done = 0; done < calls; done += together) {
      entry.restore();
      comm_.barrier();
      // A rank that slept in the first barrier is late out of it. An untimed call lines ranks up.
      if (settings_.rewrite) {
        comm_.barrier();
      } else {
        entry.call();
      }
      const auto start = Clock::now();
      for (int i = 0; i < together; ++i) {
        if (skew.count() > 0 && comm_.rank() == comm_.size() - 1) {
          for (const auto due = Clock::now() + skew; Clock::now() < due;) {
          }
        }
        call();
      }
      total += Clock::now() - start;
    }
    return total - calls * skew;
  }

  Measurement finish(Entry& entry) {
    std::ranges::sort(entry.times);
    std::ranges::sort(entry.backgroundTimes);
    const size_t middle = entry.times.size() / 2;
    Measurement measurement{entry.times[middle], {}, entry.unbound, entry.backgroundTimes[middle]};
    if (settings_.check && (entry.peer == nullptr || !entry.peer->prepareInOwnBuffer)) {
      entry.buffers.spoilOutput();
      entry.restore();
      overlaps() ? entry.start()() : entry.call();
      uint64_t wrong = entry.workload.countWrong(entry.buffers.takeOutput(entry.input.size()),
                                                 comm_.size(), entry.promise);
      comm_.allreduce(&wrong, &wrong, 1, allfold::Op::sum);
      measurement.wrong = wrong;
    }
    return measurement;
  }

  const Settings& settings_;
  allfold::Communicator& comm_;
  allfold::Collectives calls_;  // The communicator's, on the memory that is timed.
  std::span<const Contender> peers_;
  std::string choice_;  // How allfold ran its last timed call.
};

}  // namespace

Row race(const Settings& settings, allfold::Communicator& comm, std::span<const Contender> peers,
         Collective collective, const allfold::Reduction& reduction, size_t size, int root) {
  return Race(settings, comm, peers).run(collective, reduction, size, root);
}

}  // namespace bench
