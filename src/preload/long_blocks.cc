#include "preload/long_blocks.h"

namespace allfold::preload {

bool LongBlocks::areReadable(const Blocks& blocks) const {
  size_t first = 0;
  while (first + 1 < count() && blocks[first].bytes() == 0) {
    ++first;
  }
  return blocks[first].plain && host_.peers.isReadable(blocks[first].data);
}

void LongBlocks::describe(const Blocks& blocks) {
  std::byte* payload = host_.handshake.reserve(count() * sizeof(Place));
  for (size_t index = 0; index < count(); ++index) {
    const Place place{blocks[index].data, blocks[index].bytes()};
    std::memcpy(payload + index * sizeof(place), &place, sizeof(place));
  }
}

void LongBlocks::describeCopy(const Block& block, Packer& packer, detail::Scratch& copy) {
  std::byte* packed = copy.reserve(block.bytes());
  packer.pack(block, packed);
  const Place place{packed, block.bytes()};
  std::memcpy(host_.handshake.reserve(sizeof(place)), &place, sizeof(place));
}

LongBlocks::Place LongBlocks::placeOf(int sender, int getter) const {
  const auto index = static_cast<size_t>(scatters_ ? getter : 0);
  Place place{};
  std::memcpy(&place, host_.handshake.payloadOf(sender) + index * sizeof(place), sizeof(place));
  return place;
}

void LongBlocks::read(int sender, const Block& to, Packer& packer) const {
  const Place from = placeOf(sender, host_.group.index());
  const size_t bytes = packer.fit(from.bytes, to);
  if (bytes > 0 && to.plain) {
    host_.peers.read(sender, to.data, from.data, bytes);
  } else if (bytes > 0) {
    detail::Scratch copy;
    std::byte* packed = copy.reserve(bytes);
    host_.peers.read(sender, packed, from.data, bytes);
    packer.unpack(packed, bytes, to);
  }
}

bool LongBlocks::areFew(const detail::CallSignature& own) const {
  int senders = 0;
  for (int rank = 0; rank < host_.group.size(); ++rank) {
    senders += (host_.handshake.await(rank, own) & HostHandshake::inBuffer) != 0 ? 1 : 0;
  }
  return 3 * senders <= host_.group.size();
}

// Each rank posts a second, empty entry to say that it has finished reading.
void LongBlocks::conclude(const detail::CallSignature& own, const Blocks* described) {
  host_.handshake.reserve(0);
  host_.handshake.post(own, 0);
  host_.group.forEachPeer([&](int peer) {
    if (described != nullptr && (*described)[static_cast<size_t>(peer)].bytes() > 0) {
      host_.handshake.await(peer, own);
    }
  });
}

}  // namespace allfold::preload
