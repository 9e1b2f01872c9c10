// Routes the calls that only move data. Ranks may describe the same data with different datatypes,
// so a rank may choose a route by itself only from the size in bytes.
//
// On one host, each rank posts an entry in its mailbox (see HostHandshake). The entry holds the
// rank's data if that is small, and otherwise says where the data is. If all data is in entries,
// the call is over once the receivers have copied it. If not, all ranks read each other's flags,
// and choose the same route: to read a few long blocks from the senders' buffers, to run the call
// on the Communicator, or to pass it to MPI.
//
// A sender "runs ahead" if it returns as soon as it has posted its entry.
#include <algorithm>

#include "preload/blocks.h"
#include "preload/long_blocks.h"
#include "preload/routes.h"

namespace allfold::preload {
namespace {

// The least size of a call that allfold takes across hosts. There it gains only where MPI would
// send a byte over one link several times.
constexpr size_t kLeastAcrossHosts = 512 * detail::kKiB;

using Flags = HostHandshake::Flags;

constexpr size_t kMostInEntry = HostHandshake::kMostMovedBytes;
constexpr Flags kNotInEntry = HostHandshake::inBuffer | HostHandshake::inGpuBuffer |
                              HostHandshake::inDerivedType | HostHandshake::invalid;

/// Why a call whose data is not all in entries goes to MPI, if it does.
Reason reasonFor(Flags flags) {
  return (flags & HostHandshake::invalid) != 0         ? Reason::refused
         : (flags & HostHandshake::inDerivedType) != 0 ? Reason::derivedType
         : (flags & HostHandshake::inGpuBuffer) != 0   ? Reason::gpu
                                                       : Reason::none;
}

// One call on one rank. The function is a template parameter, because knowing its FunctionRow lets
// the compiler drop half of a small call's instructions.
template <Function kFunction>
class Exchange {
 public:
  Exchange(CommState& state, const MpiCall& call)
      : state_(state),
        comm_(state.comm()),
        call_(call),
        buffers_(call, kRow, comm_),
        packer_(call.comm) {}

  Outcome run() {
    const size_t bytes = buffers_.valid ? ownBlockBytes() : 0;
    const bool allKnowTheSize = !kVaries || kFunction == Function::allgatherv;
    if (buffers_.valid && bytes == 0 && allKnowTheSize && kFunction != Function::barrier &&
        totalBytes() == 0) {
      return {};
    }
    state_.drain();
    if (state_.onlyHost() == nullptr) {
      return acrossHosts();
    }
    HostHandshake& host = state_.onlyHost()->handshake;
    std::optional<Reason> reason;
    if (const std::optional<Error> mismatch = state_.orFail([&] {
          std::optional<Error> found = onHost(host, bytes, reason);
          host.finish();
          return found;
        })) {
      throw Error(*mismatch);
    }
    return reason ? Outcome{packer_.hasFailed() ? Reason::none : *reason, packer_.conclude()}
                  : onCommunicator();
  }

 private:
  static constexpr const FunctionRow& kRow = kFunctions[static_cast<size_t>(kFunction)];
  static constexpr const detail::Pattern& kPattern = detail::patternOf(kRow.collective);
  static constexpr bool kVaries = kRow.varies;
  static constexpr bool kFromRoot = kPattern.givers == detail::Ranks::root;
  static constexpr bool kToRoot = kPattern.getters == detail::Ranks::root;

  LongBlocks longBlocks() const { return {*state_.onlyHost(), kPattern.scatters()}; }

  // Whether the root of MPI_Gatherv reads long blocks straight from the senders' buffers. The
  // Communicator's staging lets the senders share the copying, but that helps only if each has a
  // core of its own.
  bool rootReadsLongBlocks() const {
    const detail::HostLevel& host = *state_.onlyHost();
    return kFunction == Function::gatherv && host.group.oversubscribed() &&
           host.peers.hasSingleCopy();
  }

  /// Whether the rank has data for another. In a barrier, every rank counts as a sender.
  bool sends(int rank) const {
    return kFromRoot ? rank == call_.root : !kToRoot || rank != call_.root;
  }

  // Whether a sender whose data fits its entry may return without waiting. In MPI_Gatherv it
  // usually may not, because it cannot tell whether another sender's data needs the Communicator,
  // which takes all ranks. With two ranks there is no other sender.
  bool sendersRunAhead() const {
    return kFromRoot || (kToRoot && (!kVaries || comm_.size == 2 || rootReadsLongBlocks()));
  }

  Block ownInput() const { return buffers_.in[kPattern.scatters() ? comm_.own() : 0]; }
  Block ownOutput() const { return buffers_.out[kPattern.gathers() ? comm_.own() : 0]; }

  // The size of this rank's block. A root's own block may be left out, so a root uses the buffer
  // that has the other ranks' blocks.
  size_t ownBlockBytes() const {
    const bool isRoot = comm_.rank == call_.root;
    const bool byOutput = !buffers_.gives || (kPattern.getters == detail::Ranks::root && isRoot);
    return (byOutput ? ownOutput() : ownInput()).bytes();
  }

  /// The total size of all blocks, as far as this rank knows them.
  size_t totalBytes() const {
    if (!kPattern.scatters() && !kPattern.gathers()) {
      return ownBlockBytes();
    }
    const bool lists = kPattern.gathers() ? buffers_.gets : buffers_.gives;
    if (!kVaries || !lists) {
      return ownBlockBytes() * comm_.count();
    }
    size_t total = 0;
    for (size_t rank = 0; rank < comm_.count(); ++rank) {
      total += (kPattern.gathers() ? buffers_.out : buffers_.in)[rank].bytes();
    }
    return total;
  }

  Flags place() const {
    return buffers_.valid ? buffers_.in.place() | buffers_.out.place()
                          : Flags{HostHandshake::invalid};
  }

  Outcome acrossHosts() {
    if (kPattern.scatters() || kToRoot || !state_.ranksShareALink() || !buffers_.valid ||
        totalBytes() < kLeastAcrossHosts) {
      return {Reason::network};
    }
    state_.orFail([&] { listOwnCounts(); });
    return onCommunicator();
  }

  /// Runs the call through the mailboxes. Sets `reason` to Reason::none if the call is done, or to
  /// why MPI must run it, and leaves it empty if the Communicator must. Returns an error if the
  /// ranks disagree.
  std::optional<Error> onHost(HostHandshake& host, size_t bytes, std::optional<Reason>& reason) {
    const detail::CallSignature signature{.collective = kRow.collective,
                                          .root = static_cast<uint16_t>(call_.root),
                                          .waiting = detail::Waiting::forGivers,
                                          .layout = kVaries ? 1 : 0,
                                          .count = bytes};
    if (sendersRunAhead()) {
      host.addToHistory(kRow.collective, call_.root);
    }
    Flags flags = writeEntry(host, bytes);
    host.post(signature, flags);
    bool heardAll = true;
    if (kFromRoot && comm_.rank != call_.root && buffers_.valid) {
      flags = host.await(call_.root, signature);
      heardAll = (flags & kNotInEntry) != 0 &&
                 (flags & (HostHandshake::invalid | HostHandshake::differs)) == 0;
      flags = heardAll ? host.meetAll(signature) : flags;
    } else if (kToRoot && comm_.rank == call_.root && sendersRunAhead() && buffers_.valid) {
      flags = host.awaitEach(signature);
      flags =
          (flags & kNotInEntry) != 0 && !rootReadsLongBlocks() ? host.meetAll(signature) : flags;
    } else if (rootReadsLongBlocks() && flags == HostHandshake::inBuffer) {
      flags |= host.await(call_.root, signature);
      heardAll = false;
    } else if ((flags & (HostHandshake::invalid | HostHandshake::ranAhead)) == 0) {
      flags = host.meetAll(signature);
    }
    if ((flags & (HostHandshake::differs | HostHandshake::invalid)) == HostHandshake::differs)
        [[unlikely]] {
      return host
          .compare(signature, heardAll ? 0 : call_.root, heardAll ? comm_.size : call_.root + 1)
          .mismatch();
    }
    if ((flags & kNotInEntry) == 0) [[likely]] {
      unpackEntries(host, signature, false);
    } else if (!readLongBlocks(host, signature, flags)) {
      return prepareForCommunicator(host, flags, reason);
    }
    reason = Reason::none;
    return std::nullopt;
  }

  /// Reads the long blocks from the senders' buffers, if that route applies. Returns whether it
  /// did, which completes the call.
  bool readLongBlocks(HostHandshake& host, const detail::CallSignature& own, Flags flags) {
    if (rootReadsLongBlocks() && (flags & HostHandshake::invalid) == 0) {
      buffers_.gets ? unpackEntries(host, own, true) : host.awaitFinish(call_.root);
      return true;
    }
    if (kFunction == Function::alltoallv &&
        (flags & (HostHandshake::kStops | HostHandshake::unreadable)) == 0 &&
        longBlocks().areFew(own)) {
      unpackEntries(host, own, true);
      longBlocks().conclude(own, isLong(host, own, comm_.rank) ? &buffers_.in : nullptr);
      return true;
    }
    return false;
  }

  static bool isLong(HostHandshake& host, const detail::CallSignature& own, int sender) {
    return (host.await(sender, own) & HostHandshake::inBuffer) != 0;
  }

  std::optional<Error> prepareForCommunicator(const HostHandshake& host, Flags flags,
                                              std::optional<Reason>& reason) {
    if ((flags & (HostHandshake::ranAhead | HostHandshake::invalid)) == HostHandshake::ranAhead) {
      return Error(ErrorCode::mismatch,
                   detail::concat("ranks disagree on the count in ", kRow.name));
    }
    if (reasonFor(flags) != Reason::none) {
      reason = reasonFor(flags);
    } else if (kVaries) {
      listOwnCounts();
      listRootsCounts(host);
      checkLargeBlocks(host);
    }
    return std::nullopt;
  }

  /// Writes this rank's entry, and returns the flags to post with it.
  Flags writeEntry(HostHandshake& host, size_t bytes) {
    if (!buffers_.valid || !sends(comm_.rank)) {
      host.reserve(0);
      return !buffers_.valid || bytes > kMostInEntry ? place() : 0;
    }
    if (!(kPattern.scatters() ? writeBlocks(host) : writeBlock(host, bytes))) {
      return describeLongBlocks(host);
    }
    return packer_.hasFailed() ? HostHandshake::invalid
           : sendersRunAhead() ? HostHandshake::ranAhead
                               : 0;
  }

  Flags describeLongBlocks(HostHandshake& host) {
    if (rootReadsLongBlocks()) {
      longBlocks().areReadable(buffers_.in)
          ? longBlocks().describe(buffers_.in)
          : longBlocks().describeCopy(buffers_.in[0], packer_, copy_);
      return packer_.hasFailed() ? HostHandshake::invalid : HostHandshake::inBuffer;
    }
    if (!kVaries || !kPattern.scatters()) {
      host.reserve(0);
      return place();
    }
    longBlocks().describe(buffers_.in);
    // In place, a rank would write over what its peers are still reading.
    const bool isReadable =
        !kFromRoot && call_.send.data != MPI_IN_PLACE && longBlocks().areReadable(buffers_.in);
    return place() | (isReadable ? 0 : HostHandshake::unreadable);
  }

  void pack(HostHandshake& host, const Block& from, std::byte* to) {
    from.plain ? host.write(to, from.data, from.bytes()) : packer_.pack(from, to);
  }

  // writeBlock() and writeBlocks() copy the input into the entry, and return false if it does not
  // fit.

  bool writeBlock(HostHandshake& host, size_t bytes) {
    const bool fits = bytes <= kMostInEntry;
    if (fits) {
      pack(host, buffers_.in[0], host.reserve(bytes));
    }
    return fits;
  }

  // The blocks for the other ranks follow one another. If their sizes vary, a table of their end
  // offsets comes first.
  bool writeBlocks(HostHandshake& host) {
    const size_t ranks = comm_.count();
    const size_t first = kVaries ? ranks * sizeof(uint32_t) : 0;
    size_t total = first;
    for (size_t rank = 0; rank < ranks; ++rank) {
      total += rank != comm_.own() ? buffers_.in[rank].bytes() : 0;
    }
    if (total > kMostInEntry) {
      return false;
    }
    std::byte* payload = host.reserve(total);
    auto end = static_cast<uint32_t>(first);
    for (size_t rank = 0; rank < ranks; ++rank) {
      if (rank != comm_.own()) {
        const Block block = buffers_.in[rank];
        pack(host, block, payload + end);
        end += static_cast<uint32_t>(block.bytes());
      }
      if (kVaries) {
        std::memcpy(payload + rank * sizeof(end), &end, sizeof(end));
      }
    }
    return true;
  }

  /// The part of `sender`'s entry that is for this rank.
  std::span<const std::byte> partOf(HostHandshake& host, const detail::CallSignature& own,
                                    int sender) const {
    const size_t bytes = host.signatureOf(sender).count;
    const std::byte* payload =
        kFunction == Function::bcast ? host.spreadFrom(sender, own, bytes) : host.payloadOf(sender);
    if (!kPattern.scatters()) {
      return {payload, bytes};
    }
    if (!kVaries) {
      return {payload + (comm_.own() - (comm_.rank > sender ? 1 : 0)) * bytes, bytes};
    }
    const auto endOf = [&](size_t rank) {
      uint32_t end = 0;
      std::memcpy(&end, payload + rank * sizeof(end), sizeof(end));
      return end;
    };
    const size_t start = comm_.rank > 0 ? endOf(comm_.own() - 1) : comm_.count() * sizeof(uint32_t);
    return {payload + start, endOf(comm_.own()) - start};
  }

  // Detects a rank that has skipped a call in which it had nothing to send or receive. MPI
  // tolerates that, because it sends nothing for an empty block. Here, that rank's next call would
  // be matched with the skipped one. Nothing brings the ranks back in step, so the error ends the
  // communicator.
  void checkIsSameCall(int sender, size_t sent, size_t expected) const {
    if (kVaries && (sent == 0) != (expected == 0)) [[unlikely]] {
      throw Error(
          ErrorCode::mismatch,
          detail::concat("ranks disagree on the count in ", kRow.name, ": rank ", sender, " sends ",
                         sent, " bytes, and rank ", comm_.rank, " expects ", expected,
                         ". Every rank must make every call, even if it has no data in it"),
          sender);
    }
  }

  Block outputFrom(int sender) const {
    return buffers_.out[kPattern.gathers() ? static_cast<size_t>(sender) : 0];
  }

  void checkLargeBlocks(const HostHandshake& host) const {
    if (!buffers_.gives) {
      checkIsSameCall(call_.root, counts_.in[comm_.own()], ownOutput().bytes());
    }
    for (int rank = 0; buffers_.gets && !kPattern.scatters() && rank < comm_.size; ++rank) {
      if (rank != comm_.rank) {
        checkIsSameCall(rank, host.signatureOf(rank).count, outputFrom(rank).bytes());
      }
    }
  }

  void unpackEntries(HostHandshake& host, const detail::CallSignature& own, bool someAreLong) {
    if (!buffers_.gets) {
      return;
    }
    for (int rank = 0; rank < comm_.size; ++rank) {
      if (rank == comm_.rank || !sends(rank)) {
        continue;
      }
      const Block to = outputFrom(rank);
      if (someAreLong && isLong(host, own, rank)) {
        checkIsSameCall(rank, longBlocks().bytesOf(rank, comm_.rank), to.bytes());
        longBlocks().read(rank, to, packer_);
      } else {
        const std::span<const std::byte> part = partOf(host, own, rank);
        checkIsSameCall(rank, part.size(), to.bytes());
        packer_.unpack(part.data(), part.size(), to);
      }
    }
    if (buffers_.gives) {
      packer_.copy(ownInput(), ownOutput());
    }
  }

  /// Lists the sizes of the blocks, and their places unless they follow one another. Returns the
  /// lowest address.
  std::byte* list(const Blocks& blocks, bool output) {
    const size_t ranks = comm_.count();
    const std::span<size_t> counts = state_.lists().subspan(output ? 2 * ranks : 0, ranks);
    const std::span<size_t> starts(counts.data() + ranks, ranks);
    uintptr_t lowest = UINTPTR_MAX;
    for (size_t rank = 0; rank < ranks; ++rank) {
      counts[rank] = blocks[rank].bytes();
      starts[rank] = detail::addressOf(blocks[rank].data);
      lowest = counts[rank] > 0 ? std::min(lowest, starts[rank]) : lowest;
    }
    bool packed = true;
    for (size_t rank = 0, end = 0; rank < ranks; end += counts[rank++]) {
      starts[rank] = counts[rank] > 0 ? starts[rank] - lowest : end;
      packed = packed && starts[rank] == end;
    }
    (output ? counts_.out : counts_.in) = counts;
    (output ? counts_.outStarts : counts_.inStarts) = packed ? std::span<size_t>() : starts;
    return lowest != UINTPTR_MAX ? displaced(nullptr, static_cast<MPI_Count>(lowest)) : nullptr;
  }

  void listOwnCounts() {
    if (kVaries && buffers_.gives && kPattern.scatters()) {
      listedIn_ = list(buffers_.in, false);
    }
    if (kVaries && buffers_.gets && kPattern.gathers()) {
      listedOut_ = list(buffers_.out, true);
    }
  }

  // The Communicator needs all counts on every rank, but MPI gives them only to the root. The other
  // ranks read them from the entries.
  void listRootsCounts(const HostHandshake& host) {
    const std::span<size_t> counts = state_.lists().first(comm_.count());
    if (!buffers_.gives) {
      for (int rank = 0; rank < comm_.size; ++rank) {
        counts[static_cast<size_t>(rank)] = longBlocks().bytesOf(call_.root, rank);
      }
      counts_.in = counts;
    } else if (!buffers_.gets) {
      for (int rank = 0; rank < comm_.size; ++rank) {
        counts[static_cast<size_t>(rank)] = host.signatureOf(rank).count;
      }
      counts_.out = counts;
    }
  }

  // Whether the Communicator can take this rank's blocks. MPI accepts a block that is shorter than
  // its receive buffer, and the Communicator does not.
  bool suitsCommunicator() const {
    if (kVaries && !buffers_.gives) {
      return counts_.in[comm_.own()] == ownOutput().bytes();
    }
    // The Communicator can exchange blocks in place only if they follow one another.
    const bool overwrites = kFunction == Function::alltoallv && listedIn_ == listedOut_ &&
                            !(counts_.inStarts.empty() && counts_.outStarts.empty());
    return !overwrites &&
           (!buffers_.gives || !buffers_.gets || ownInput().bytes() == ownOutput().bytes());
  }

  // Runs the call on the Communicator. If any rank declines, or the ranks' arguments mismatch, the
  // call is passed on to MPI.
  [[gnu::noinline]] Outcome onCommunicator() {
    const Flags own = state_.orFail([&] { return place(); });
    detail::Arguments arguments{kRow.collective};
    arguments.in = kVaries && kPattern.scatters() ? listedIn_ : buffers_.in[0].data;
    arguments.out = kVaries && kPattern.gathers() ? listedOut_ : buffers_.out[0].data;
    arguments.count = kVaries ? 0 : ownBlockBytes();
    arguments.counts = kVaries ? &counts_ : nullptr;
    arguments.root = call_.root;
    arguments.localError =
        own == HostHandshake::inBuffer && suitsCommunicator() ? nullptr : CommState::kRefusal;
    if (state_.runUnlessRanksDiffer(arguments)) {
      return {};
    }
    return {reasonFor(own) != Reason::none ? reasonFor(own) : Reason::refused};
  }

  CommState& state_;
  const ProgramComm& comm_;
  const MpiCall& call_;
  Buffers buffers_;
  Packer packer_;
  detail::Scratch copy_;  // A packed copy of a long block that the root cannot read in place.
  detail::Counts counts_;
  std::byte* listedIn_ = nullptr;
  std::byte* listedOut_ = nullptr;
};

template <Function kFunction>
[[gnu::flatten]] Outcome serve(const MpiCall& call) {
  CommState* state = servedState(call.comm);
  return state != nullptr ? Exchange<kFunction>(*state, call).run()
                          : passOnForCommunicator(call.comm);
}

}  // namespace

Outcome serveExchange(const MpiCall& call) {
  using enum Function;
  static constexpr std::array kServers{
      // In the order of Function.
      serve<bcast>,  serve<allgather>, serve<allgatherv>, serve<alltoall>, serve<alltoallv>,
      serve<gather>, serve<gatherv>,   serve<scatter>,    serve<scatterv>, serve<barrier>};
  return kServers[static_cast<size_t>(call.function) - static_cast<size_t>(bcast)](call);
}

}  // namespace allfold::preload
