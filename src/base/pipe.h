// What sends and receives need from shared memory or a network: packets, in order, between two
// ranks. Unlike a Transport's messages, packets need no receive, and nothing here waits for a peer.
#pragma once

#include <allfold/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace allfold::detail {

/// Matcher gives the members their meaning, but for the last two, which belong to the pipes.
struct PacketHeader {
  enum Kind : uint8_t { eagerMessage, announcement, grant, data, credit };

  uint64_t messageBytes = 0;
  uint32_t payloadBytes = 0;
  uint32_t messageId = 0;
  uint32_t freedCredit = 0;  // All that the packet's sender has ever given back. It wraps.
  int32_t tag = 0;
  Kind kind = credit;
  DataType type = DataType::uint8;
  uint16_t payloadPlace = 0;   // Not 0 if the payload is in a shared buffer.
  uint32_t unpackedBytes = 0;  // Of a payload that travels packed, and otherwise 0.
};

/// One rank's end. It does not throw because the peer has gone, since that may be no fault.
class Pipe {
 public:
  Pipe() = default;
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  virtual ~Pipe() = default;

  /// The best payload for each packet of a message of this length.
  virtual size_t packetBytes(size_t messageBytes) const = 0;

  /// Takes the whole packet, or nothing if there is no room.
  virtual bool trySend(const PacketHeader& header, const std::byte* payload) = 0;

  /// The next packet, or null.
  virtual const PacketHeader* peek() = 0;

  /// Ends that packet. Its payload is copied to `to`, unless that is null.
  virtual void take(std::byte* to) = 0;

  /// Whether the peer has gone. Packets that it sent before may still be there.
  virtual bool isLost() = 0;

  /// Whether a packet that has been sent moves only while this rank keeps asking.
  virtual bool isSending() { return false; }

  /// Whether a packet that has been sent would be lost if the pipe were destroyed now.
  virtual bool needsFlush() { return false; }

  /// Says that the peer may still send a packet after this end has been destroyed, and that the
  /// buffers of unfinished calls go back to the program.
  virtual void expectLatePackets() noexcept {}
};

/// All of a rank's pipes of one kind. Peers are numbered as in the communicator.
class Pipes {
 public:
  Pipes() = default;
  Pipes(const Pipes&) = delete;
  Pipes& operator=(const Pipes&) = delete;
  virtual ~Pipes() = default;

  /// At most once for each peer. The pipe must not outlive this.
  virtual std::unique_ptr<Pipe> open(int peer) = 0;

  /// A peer that has opened its end, or Error::kNoRank. The caller opens this end if it has not.
  virtual int accept() = 0;

  /// Throws if the communicator is known to have failed on another rank.
  virtual void check() = 0;
};

}  // namespace allfold::detail
