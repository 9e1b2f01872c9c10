#include "p2p/matcher.h"

#include <algorithm>

#include "reduce/copy.h"

namespace allfold::detail {
namespace {

// What a message costs in credit beside its data, so that empty ones are bounded too.
constexpr size_t kMessageOverhead = 256;

// After so many packets of one pipe, the other direction and the other peers get their turn.
constexpr int kPacketsInTurn = 16;

uint32_t costOf(size_t bytes) {
  return static_cast<uint32_t>(bytes + kMessageOverhead);
}

bool wants(const PeerCall& call, int peer, const PacketHeader& header) {
  return call.arguments.tag == header.tag &&
         (call.arguments.peer == peer || call.arguments.peer == PeerCall::kAnyPeer);
}

// Bytes stand for the storage of any type.
std::exception_ptr mismatchOf(const PeerCall::Arguments& own, int peer, const PacketHeader& sent) {
  const bool typesSuit =
      own.type == sent.type || own.type == DataType::uint8 || sent.type == DataType::uint8;
  if (typesSuit && sent.messageBytes <= own.bytes) {
    return nullptr;
  }
  return std::make_exception_ptr(
      Error(ErrorCode::mismatch,
            concat("rank ", peer, " sent ", sent.messageBytes / sizeOf(sent.type), " of ",
                   name(sent.type), " with tag ", sent.tag, ", but the receive has room for ",
                   own.bytes / sizeOf(own.type), " of ", name(own.type)),
            peer));
}

Error strayPacket(int rank) {
  return {ErrorCode::remote, concat("rank ", rank, " sent a packet that nothing explains"), rank};
}

}  // namespace

Matcher::Matcher(Pipes& pipes, int rank, int size)
    : pipes_(pipes),
      rank_(rank),
      size_(size),
      credit_(std::min(kEarlyBytes / static_cast<size_t>(size), 2 * kMiB)) {}

// A peer returns credit unasked once it has half to return.
Matcher::~Matcher() {
  for (const auto& [rank, peer] : peers_) {
    if (peer.creditSpent - peer.creditRegained >= credit_ / 2 || !peer.announced.empty()) {
      peer.pipe->expectLatePackets();
    }
  }
}

Matcher::Peer& Matcher::peerAt(int rank) {
  const auto found = peers_.find(rank);
  return found != peers_.end() ? found->second
                               : peers_.try_emplace(rank, pipes_.open(rank), &nodes_).first->second;
}

void Matcher::post(PeerCall& call) {
  ++openCalls_;
  call.arguments.isSend ? postSend(call) : postReceive(call);
}

bool Matcher::hasCredit(const Peer& peer, size_t bytes) const {
  return bytes + kMessageOverhead <= credit_ - (peer.creditSpent - peer.creditRegained);
}

void Matcher::postSend(PeerCall& call) {
  const size_t bytes = call.arguments.bytes;
  Peer& peer = peerAt(call.arguments.peer);
  while (!hasCredit(peer, bytes) && bytes < credit_ && receivePackets(call.arguments.peer, peer)) {
  }
  const bool isEager = hasCredit(peer, bytes);
  peer.ready.push_back(
      {&call, peer.nextId++, isEager ? PacketHeader::eagerMessage : PacketHeader::announcement});
  peer.creditSpent += isEager ? costOf(bytes) : 0;
  sendPackets(peer);
}

void Matcher::postReceive(PeerCall& call) {
  const auto found = std::ranges::find_if(unmatched_, [&](const Incoming& message) {
    return wants(call, message.peer, message.header);
  });
  if (found == unmatched_.end()) {
    if (call.arguments.peer != PeerCall::kAnyPeer) {
      peerAt(call.arguments.peer);
    }
    receives_.push_back(&call);
    return;
  }
  Peer& peer = peerAt(found->peer);
  match(found, call);
  finishIfWhole(found);
  sendPackets(peer);
}

bool Matcher::advance(int rank) {
  Peer& peer = peerAt(rank);
  const bool received = receivePackets(rank, peer);
  return sendPackets(peer) || received;
}

bool Matcher::advanceAll() {
  if (const int caller = pipes_.accept(); caller != Error::kNoRank) {
    peerAt(caller);
  }
  bool moved = false;
  for (const auto& entry : peers_) {
    moved = advance(entry.first) || moved;
  }
  return moved;
}

bool Matcher::trySend(Peer& peer, PacketHeader header, const std::byte* payload) {
  header.freedCredit = peer.creditFreed;
  if (!peer.pipe->trySend(header, payload)) {
    return false;
  }
  peer.creditReported = peer.creditFreed;
  return true;
}

bool Matcher::sendPackets(Peer& peer) {
  int packets = 0;
  for (; !peer.grants.empty() && trySend(peer, {.messageId = peer.grants.front()->header.messageId,
                                                .kind = PacketHeader::grant});
       ++packets) {
    peer.granted.splice(peer.granted.end(), peer.grants, peer.grants.begin());
  }
  while (!peer.ready.empty() && packets < kPacketsInTurn && sendNext(peer)) {
    ++packets;
  }
  if (peer.creditFreed - peer.creditReported >= credit_ / 2) {
    trySend(peer, {.kind = PacketHeader::credit});
  }
  return packets > 0;
}

bool Matcher::sendNext(Peer& peer) {
  Outgoing& message = peer.ready.front();
  const PeerCall::Arguments& arguments = message.call->arguments;
  const bool announces = message.next == PacketHeader::announcement;
  const bool hasPacket = !message.isWritten;
  if (hasPacket) {
    const size_t bytes = announces ? 0
                                   : std::min(arguments.bytes - message.sent,
                                              peer.pipe->packetBytes(arguments.bytes));
    if (!trySend(peer,
                 {.messageBytes = arguments.bytes,
                  .payloadBytes = static_cast<uint32_t>(bytes),
                  .messageId = message.id,
                  .tag = arguments.tag,
                  .kind = message.next,
                  .type = arguments.type},
                 message.call->data() + message.sent)) {
      return false;
    }
    message.sent += bytes;
    message.next = PacketHeader::data;
  }
  if (announces) {
    peer.announced.splice(peer.announced.end(), peer.ready, peer.ready.begin());
  } else if (message.sent == arguments.bytes) {
    message.isWritten = true;
    if (peer.pipe->isSending()) {
      return hasPacket;
    }
    finish(*message.call);
    peer.ready.pop_front();
  }
  return true;
}

// It stops at the end of a call, so that the next message stays in the pipe for its own receive.
bool Matcher::receivePackets(int rank, Peer& peer) {
  int packets = 0;
  for (const size_t open = openCalls_; packets < kPacketsInTurn && openCalls_ == open; ++packets) {
    const PacketHeader* next = peer.pipe->peek();
    if (next == nullptr) {
      break;
    }
    const PacketHeader header = *next;
    if (header.payloadBytes > peer.pipe->packetBytes(header.messageBytes)) {
      throw strayPacket(rank);
    }
    peer.creditRegained = header.freedCredit;
    if (header.kind == PacketHeader::eagerMessage || header.kind == PacketHeader::announcement) {
      noteMessage(rank, peer, header);
    } else if (header.kind == PacketHeader::grant) {
      const auto found = std::ranges::find(peer.announced, header.messageId, &Outgoing::id);
      if (found == peer.announced.end()) {
        throw strayPacket(rank);
      }
      peer.ready.splice(peer.ready.end(), peer.announced, found);
    } else if (header.kind == PacketHeader::data && !peer.arriving && !peer.granted.empty()) {
      peer.arriving = peer.granted.front();  // The sender serves its grants in order.
      peer.granted.pop_front();
    }
    if (header.kind != PacketHeader::eagerMessage && header.kind != PacketHeader::data) {
      peer.pipe->take(nullptr);
    } else if (peer.arriving && (*peer.arriving)->header.messageId == header.messageId) {
      receiveData(peer, header.payloadBytes);
    } else {
      throw strayPacket(rank);
    }
  }
  return packets > 0;
}

void Matcher::noteMessage(int rank, Peer& peer, const PacketHeader& header) {
  const bool isEager = header.kind == PacketHeader::eagerMessage;
  const auto message = unmatched_.insert(unmatched_.end(), {rank, header, isEager});
  if (isEager) {
    peer.arriving = message;
  }
  const auto found = std::ranges::find_if(
      receives_, [&](const PeerCall* call) { return wants(*call, rank, header); });
  if (found != receives_.end()) {
    match(message, **found);
    receives_.erase(found);
  } else if (isEager) {
    message->early.reserve(header.messageBytes);
  }
}

void Matcher::receiveData(Peer& peer, size_t bytes) {
  const auto message = *peer.arriving;  // NOLINT(bugprone-unchecked-optional-access)
  if (bytes > message->header.messageBytes - message->arrived) {
    throw strayPacket(message->peer);
  }
  std::byte* start = message->call != nullptr ? message->call->data() : message->early.data();
  peer.pipe->take(message->mismatch ? nullptr : start + message->arrived);
  message->arrived += bytes;
  if (message->arrived == message->header.messageBytes) {
    message->isWhole = true;
    peer.arriving.reset();
    finishIfWhole(message);
  }
}

void Matcher::grant(IncomingList::iterator message) {
  peerAt(message->peer).grants.push_back(message);
  message->isComing = true;
}

// A message that does not suit is still taken off the pipe, so that its sender can go on.
void Matcher::match(IncomingList::iterator message, PeerCall& call) {
  const PacketHeader& header = message->header;
  message->mismatch = mismatchOf(call.arguments, message->peer, header);
  if (!message->isComing) {
    grant(message);
  } else if (header.kind == PacketHeader::eagerMessage) {
    peerAt(message->peer).creditFreed += costOf(header.messageBytes);
  } else {
    grantedEarlyBytes_ -= header.messageBytes;
  }
  if (!message->mismatch) {
    copyBytes(call.data(), message->early.data(), message->arrived);
  }
  message->early = {};
  message->call = &call;
  matched_.splice(matched_.end(), unmatched_, message);
}

void Matcher::finishIfWhole(IncomingList::iterator message) {
  if (message->isWhole && message->call != nullptr) {
    message->call->sender = message->peer;
    message->call->receivedBytes = message->header.messageBytes;
    finish(*message->call, std::move(message->mismatch));
    matched_.erase(message);
  }
}

void Matcher::finish(PeerCall& call, std::exception_ptr error) noexcept {
  --openCalls_;
  call.finish(std::move(error));
}

void Matcher::grantEarly() {
  for (auto message = unmatched_.begin();
       message != unmatched_.end() && grantedEarlyBytes_ < kEarlyBytes; ++message) {
    if (!message->isComing) {
      message->early.reserve(message->header.messageBytes);
      grant(message);
      grantedEarlyBytes_ += message->header.messageBytes;
    }
  }
}

bool Matcher::awaits(int rank, const Peer& peer) const {
  return !peer.ready.empty() || !peer.announced.empty() ||
         std::ranges::find(matched_, rank, &Incoming::peer) != matched_.end() ||
         std::ranges::any_of(receives_,
                             [&](const PeerCall* call) { return call->arguments.peer == rank; });
}

// Before it went, the peer may have sent packets, or taken the last one of a send.
bool Matcher::hasGone(int rank, Peer& peer) {
  if (!peer.pipe->isLost()) {
    return false;
  }
  while (receivePackets(rank, peer)) {
  }
  if (!peer.ready.empty() && peer.ready.front().isWritten) {
    sendNext(peer);
  }
  return true;
}

void Matcher::checkPeers() {
  for (auto& [rank, peer] : peers_) {
    if (awaits(rank, peer) && hasGone(rank, peer) && awaits(rank, peer)) {
      throw Error(ErrorCode::remote,
                  concat("rank ", rank, " has failed, died or destroyed its communicator"), rank);
    }
  }
  const auto awaitsAny = [&] {
    return std::ranges::any_of(
        receives_, [](const PeerCall* call) { return call->arguments.peer == PeerCall::kAnyPeer; });
  };
  // One live peer is enough, so this seldom opens more than one pipe.
  for (int step = 1; step <= size_ && awaitsAny(); ++step) {
    const int rank = (rank_ + step) % size_;
    if (rank == rank_) {
      throw Error(ErrorCode::remote, "all other ranks have failed, died or left",
                  (rank_ + 1) % size_);
    }
    if (!hasGone(rank, peerAt(rank))) {
      return;
    }
  }
}

bool Matcher::needsFlush() {
  return std::ranges::any_of(peers_, [](const auto& entry) {
    const Peer& peer = entry.second;
    return !peer.ready.empty() || !peer.announced.empty() ||
           (peer.pipe->needsFlush() && !peer.pipe->isLost());
  });
}

void Matcher::failAll(const std::exception_ptr& error) noexcept {
  for (auto& [rank, peer] : peers_) {
    peer.pipe->expectLatePackets();
    peer.ready.splice(peer.ready.end(), peer.announced);
    for (const Outgoing& message : peer.ready) {
      finish(*message.call, error);
    }
  }
  for (const Incoming& message : matched_) {
    finish(*message.call, error);
  }
  for (PeerCall* call : receives_) {
    finish(*call, error);
  }
}

}  // namespace allfold::detail
