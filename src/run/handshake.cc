#include "run/handshake.h"

#include <algorithm>

namespace allfold::detail {

Handshake::Handshake(const Topology& topology, HandshakePattern pattern, Transport& network,
                     HostHandshake* host, PeerMonitor& monitor, const WaitPolicy& policy)
    : topology_(topology),
      pattern_(std::move(pattern)),
      network_(network),
      host_(host),
      monitor_(monitor),
      policy_(policy),
      isOnOneHost_(host != nullptr && topology.hostCount() == 1),
      ownHost_(topology.hostOf(network.rank())),
      leads_(topology.indexOnHost(network.rank()) == 0) {}

void Handshake::setPattern(HandshakePattern pattern) {
  pattern_ = std::move(pattern);
}

void Handshake::leakBuffers() {
  inboxes_.leak();
  memory_.leak();
}

bool Handshake::carries(const Call& call, const Reducer& reducer, Mode mode) const {
  if (isOnOneHost_) {
    return host_->carries(call);
  }
  // Columns are filled up with zeros, which a user's reducer may not expect.
  const int perHost = topology_.largestHost();
  if (call.pattern().scatters() && call.pattern().folds && !reducer.builtin &&
      (call.variable != nullptr || perHost * topology_.hostCount() != call.size)) {
    return false;
  }
  const HandshakePattern::Load load(call, reducer, mode);
  const size_t most = perHost > 1 ? Mailbox::kCapacity : call.size > 1 ? SIZE_MAX : kBlockBytes;
  return std::max(pattern_.inputBytes(load), pattern_.outcomeBytes(load)) <= most &&
         std::ranges::all_of(pattern_.rounds(), [&](const HandshakePattern::Round& round) {
           return pattern_.messageBytes(load, round) <= pattern_.capacity();
         });
}

size_t Handshake::agree(const Call& call, UnitLimits limits, bool bounces,
                        std::span<const std::byte> offer) {
  if (isOnOneHost_) {
    host_->agree(call.signature);
    return limits.bounced;
  }
  monitor_.enterHandshake();
  memory_.reset();
  parcels_.clear();
  if (host_ != nullptr) {
    std::ranges::copy(offer, host_->reserve(offer.size()));
  }
  auto [verdict, flags] = meetHost(call, bounces ? HostHandshake::kBounces : 0);
  verdict.unitLimit = static_cast<uint32_t>(std::min<size_t>(
      (flags & HostHandshake::kBounces) != 0 ? limits.bounced : limits.plain, UINT32_MAX));
  meetHosts(verdict, nullptr);
  conclude(verdict);
  return verdict.unitLimit;
}

void Handshake::allgather(const Call& call, void* all, size_t bytes) {
  const size_t room = topology_.largestHost() > 1
                          ? std::min(Mailbox::kCapacity, pattern_.capacity())
                          : pattern_.capacity();
  const size_t step =
      (room - HandshakePattern::kHeaderBytes) / (bytes + HandshakePattern::kLabelBytes);
  const Call gather = call.helper(
      Collective::allgather, static_cast<std::byte*>(all) + static_cast<size_t>(call.rank) * bytes,
      all, bytes);
  for (size_t first = 0; std::cmp_less(first, call.size); first += step) {
    carry({gather, gather.reducer, Mode::exact, {first, step}});
  }
}

bool Handshake::Cargo::gives(int rank) const {
  return Pattern::includes(call.pattern().givers, rank, call.root) &&
         static_cast<size_t>(rank) - givers.offset < givers.count;
}

void Handshake::carry(const Cargo& cargo) {
  const Call& call = cargo.call;
  monitor_.enterHandshake();
  memory_.reset();
  parcels_.clear();
  const size_t bytes = inputBytesOf(cargo, call.rank);
  const std::byte* own = call.in;
  if (host_ != nullptr || !call.plainInput() || call.pattern().scatters() || call.aliased) {
    std::byte* copy = host_ != nullptr ? host_->reserve(bytes) : memory_.take(bytes);
    if (bytes > 0) {
      writeInput(cargo, copy);
    }
    own = copy;
  }
  Agreement verdict = meetHost(call, 0).first;
  if (leads_ && verdict.holds()) {
    collectHost(cargo, own);
  }
  meetHosts(verdict, &cargo);
  if (call.pattern().folds && !parcels_.empty()) {
    const bool isInPlace = host_ == nullptr && call.plainOutput() && !call.pattern().scatters();
    const size_t blocks =
        call.pattern().scatters() ? static_cast<size_t>(topology_.largestHost()) : 1;
    fold(cargo, 0,
         isInPlace ? call.out : memory_.take(blocks * call.count * cargo.reducer.elementSize));
    if (isInPlace) {
      parcels_.clear();
    }
  }
  conclude(verdict);
  deliver(cargo);
}

size_t Handshake::inputBytesOf(const Cargo& cargo, int rank) const {
  const Call& call = cargo.call;
  return !cargo.gives(rank) ? 0
         : call.pattern().scatters()
             ? pattern_.inputBytes({call, cargo.reducer, cargo.mode})
             : call.block(call.size + rank).count * cargo.reducer.elementSize;
}

// Column j is for the host that is j before this one.
void Handshake::writeInput(const Cargo& cargo, std::byte* to) const {
  const Call& call = cargo.call;
  if (!call.pattern().scatters()) {
    call.read(to, call.inputBlock(0));
    return;
  }
  const int hosts = topology_.hostCount();
  const size_t blockBytes = call.count * cargo.reducer.elementSize;
  if (call.variable != nullptr || hosts * topology_.largestHost() != call.size) {
    std::memset(to, 0, inputBytesOf(cargo, call.rank));
  }
  for (int column = 0; column < pattern_.reach(); ++column) {
    std::byte* block = to + static_cast<size_t>(column * topology_.largestHost()) * blockBytes;
    for (const int getter : topology_.members(pattern_.before(ownHost_, column))) {
      call.read(std::exchange(block, block + blockBytes), call.inputBlock(getter));
    }
  }
}

std::pair<Agreement, HostHandshake::Flags> Handshake::meetHost(const Call& call,
                                                               HostHandshake::Flags flags) {
  if (host_ != nullptr) {
    host_->post(call.signature, flags);
    flags = host_->gatherUp(call.signature);
    if (leads_ && (flags & HostHandshake::kStops) != 0) {
      const auto members = static_cast<int>(topology_.members(ownHost_).size());
      return {host_->compare(call.signature, 0, members), flags};
    }
  }
  return {Agreement::of(call.signature, network_.rank()), flags};
}

// Where any order will do, the leaves of the tree are the hosts.
void Handshake::collectHost(const Cargo& cargo, const std::byte* own) {
  const bool anyOrder = cargo.call.pattern().folds && cargo.mode == Mode::relaxed;
  const std::span<const int> members = topology_.members(ownHost_);
  for (uint32_t member = 0; member < members.size(); ++member) {
    if (const size_t bytes = inputBytesOf(cargo, members[member]); bytes > 0) {
      const uint32_t leaf = anyOrder ? member : static_cast<uint32_t>(members[member]);
      const std::byte* data = member == 0 ? own : host_->payloadOf(static_cast<int>(member));
      parcels_.push_back({{leaf, leaf + 1}, Form::element, {data, bytes}});
    }
  }
  if (anyOrder) {
    fold(cargo, static_cast<uint32_t>(members.size()));
    parcels_.front().leaves = {static_cast<uint32_t>(ownHost_),
                               static_cast<uint32_t>(ownHost_) + 1};
  }
}

void Handshake::meetHosts(Agreement& verdict, const Cargo* cargo) {
  if (!leads_) {
    return;
  }
  size_t messages = 0;
  for (const HandshakePattern::Round& round : pattern_.rounds()) {
    messages += static_cast<size_t>(round.radix - 1);
  }
  std::byte* inbox = inboxes_.reserve(messages * pattern_.capacity());
  for (const HandshakePattern::Round& round : pattern_.rounds()) {
    sends_.clear();
    receives_.clear();
    send(round, verdict, parcels_.empty() ? nullptr : cargo);
    for (int digit = 1; digit < round.radix; ++digit, inbox += pattern_.capacity()) {
      receives_.push_back({.peer = leaderOf(pattern_.after(ownHost_, digit * round.known)),
                           .data = inbox,
                           .bytes = pattern_.capacity(),
                           .selfSized = true,
                           .stable = true});
    }
    network_.countSends(sends_);
    network_.post(sends_, receives_);
    network_.wait(policy_);
    for (const Message& message : receives_) {
      verdict.merge(verdictOf(message.data));
    }
    if (!verdict.holds()) {
      parcels_.clear();
    } else if (cargo != nullptr) {
      std::ranges::for_each(receives_,
                            [&](const Message& message) { receive(message, round, *cargo); });
    }
  }
}

// A parcel for one host follows the digits of the distance to it, the lowest first. One for all
// hosts goes everywhere, until it would come round the ring again. A fold may include such inputs
// beside new ones, so its receiver drops what it has twice.
void Handshake::send(const HandshakePattern::Round& round, const Agreement& verdict,
                     const Cargo* cargo) {
  const int hosts = topology_.hostCount();
  const Pattern& pattern =
      patternOf(cargo != nullptr ? cargo->call.collective : Collective::barrier);
  if (pattern.folds) {
    fold(*cargo, static_cast<uint32_t>(cargo->mode == Mode::relaxed ? hosts : topology_.size()));
  }
  const int toRoot = pattern.getters == Ranks::root
                         ? pattern_.distance(topology_.hostOf(cargo->call.root), ownHost_) /
                               round.known % round.radix
                         : 0;
  Columns columns;
  if (pattern.scatters()) {
    columns = {static_cast<size_t>(pattern_.reach() / round.known), 0,
               static_cast<size_t>(round.radix)};
  }
  std::span<const Parcel> last;
  for (int digit = 1; digit < round.radix; ++digit) {
    std::span<const Parcel> sent = parcels_;
    if (pattern.getters == Ranks::root) {
      sent = sent.first(digit == toRoot ? sent.size() : 0);
    } else if (!pattern.folds) {  // They are in the order of their hosts' distances.
      sent = {sent.begin(), std::ranges::partition_point(sent, [&](const Parcel& parcel) {
                const int giver = topology_.hostOf(static_cast<int>(parcel.leaves.first));
                return pattern_.distance(ownHost_, giver) + digit * round.known < hosts;
              })};
    }
    columns.first = static_cast<size_t>(digit);
    const std::span<std::byte> message =
        digit > 1 && !pattern.scatters() && sent.size() == last.size()
            ? std::span(sends_.back().data, sends_.back().bytes)
            : writeMessage(verdict, sent, columns, pattern.folds, memory_);
    sends_.push_back({.peer = leaderOf(pattern_.before(ownHost_, digit * round.known)),
                      .data = message.data(),
                      .bytes = message.size(),
                      .stable = true});
    last = sent;
  }
  if (toRoot != 0) {
    parcels_.clear();
  }
  columns.first = 0;
  for (Parcel& parcel : pattern.scatters() ? std::span(parcels_) : std::span<Parcel>()) {
    std::byte* kept = memory_.take(parcel.data.size() / columns.step);
    columns.copy(parcel.data, kept);
    parcel.data = {kept, parcel.data.size() / columns.step};
  }
}

void Handshake::receive(const Message& message, const HandshakePattern::Round& round,
                        const Cargo& cargo) {
  const Call& call = cargo.call;
  const auto isSound = [&](const Parcel& parcel) {
    if (parcel.leaves.first >= parcel.leaves.end ||
        std::cmp_greater(parcel.leaves.end, call.size)) {
      return false;
    }
    const size_t count =
        call.pattern().scatters()
            ? call.count * static_cast<size_t>(pattern_.reach() / round.known / round.radix *
                                               topology_.largestHost())
            : call.block(call.size + static_cast<int>(parcel.leaves.first)).count;
    return parcel.data.size() == count * cargo.reducer.sizeOf(parcel.form);
  };
  const size_t before = parcels_.size();
  if (!readParcels(message.data, call.pattern().folds, parcels_) ||
      !std::ranges::all_of(std::span(parcels_).subspan(before), isSound)) {
    throw Error(ErrorCode::remote, concat("rank ", message.peer, " sent an impossible message"),
                message.peer);
  }
}

void Handshake::fold(const Cargo& cargo, uint32_t leaves, std::byte* result) {
  const Reducer& reducer = cargo.reducer;
  const auto foldParcels = [&](std::span<const Parcel> parcels, Form to) {
    sources_.clear();
    for (const Parcel& parcel : parcels) {
      sources_.push_back(parcel.data.data());
    }
    const Form from = parcels.front().form;
    const size_t count = parcels.front().data.size() / reducer.sizeOf(from);
    std::byte* out = to == Form::element ? result : memory_.take(count * reducer.partialSize);
    reducer.fold(out, to, sources_, from, count);
    return std::span<const std::byte>(out, count * reducer.sizeOf(to));
  };
  sortSubtrees(parcels_);
  if (result == nullptr) {
    mergeSubtrees(parcels_, leaves, foldParcels);
  } else {
    parcels_.front() = foldSubtree(std::span<const Parcel>(parcels_), Form::element, foldParcels);
    parcels_.erase(parcels_.begin() + 1, parcels_.end());
  }
}

void Handshake::conclude(Agreement& verdict) {
  if (host_ != nullptr) {
    const std::span<const std::byte> own =
        leads_ ? writeMessage(verdict, parcels_, {}, false, memory_) : std::span<std::byte>();
    const std::byte* outcome = host_->passDown(own.data(), own.size());
    if (!leads_) {
      verdict = verdictOf(outcome);
      readParcels(outcome, false, parcels_);
    }
  }
  monitor_.leaveHandshake();
  if (!verdict.holds()) {
    throw CallMismatch(verdict);
  }
}

void Handshake::deliver(const Cargo& cargo) const {
  const Call& call = cargo.call;
  const size_t skipped = call.pattern().scatters()
                             ? static_cast<size_t>(topology_.indexOnHost(call.rank)) * call.count
                             : 0;
  for (const Parcel& parcel : call.gets() ? std::span(parcels_) : std::span<const Parcel>()) {
    call.write(call.outputBlock(static_cast<int>(parcel.leaves.first)),
               parcel.data.data() + skipped * cargo.reducer.elementSize);
  }
}

}  // namespace allfold::detail
