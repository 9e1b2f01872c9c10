#include "p2p/packed_pipe.h"

#include <gtest/gtest.h>

#include <deque>

#include "support/errors.h"
#include "support/reference.h"

namespace allfold::test {
namespace {

using detail::PacketHeader;

/// Leads back to its sender, and has room for every second packet that it is offered.
class LoopedPipe final : public detail::Pipe {
 public:
  size_t packetBytes(size_t /*messageBytes*/) const override { return 8195; }
  const PacketHeader* peek() override { return &packets.front().first; }
  bool isLost() override { return false; }

  bool trySend(const PacketHeader& header, const std::byte* payload) override {
    if (++offers_ % 2 == 0) {
      packets.emplace_back(header, Bytes(payload, payload + header.payloadBytes));
    }
    return offers_ % 2 == 0;
  }

  void take(std::byte* to) override {
    std::ranges::copy(packets.front().second, to);
    packets.pop_front();
  }

  std::deque<std::pair<PacketHeader, Bytes>> packets;

 private:
  int offers_ = 0;
};

TEST(PackedPipe, PacksFloatsWhileThatPaysAndRefusesDamage) {
  bool pays = true;
  const std::function<bool()> packs = [&] { return pays; };
  auto looped = std::make_unique<LoopedPipe>();
  auto& packets = looped->packets;
  const auto pipe = detail::withPacking(std::move(looped), 3, packs);
  Bytes values(pipe->packetBytes(0));
  const auto travellingBytes = [&](DataType type) {
    values[100] = std::byte(static_cast<int>(values[100]) + 1);
    const PacketHeader header{.messageBytes = 8192, .payloadBytes = 8192, .type = type};
    EXPECT_FALSE(pipe->trySend(header, values.data()));
    EXPECT_TRUE(pipe->trySend(header, values.data()));
    return packets.back().second.size();
  };
  const auto received = [&] {
    Bytes out(pipe->peek()->payloadBytes);
    pipe->take(out.data());
    return out;
  };
  EXPECT_LT(travellingBytes(DataType::float32), 100U);
  EXPECT_TRUE(received() == values);
  EXPECT_EQ(travellingBytes(DataType::int32), values.size());
  EXPECT_TRUE(received() == values);

  travellingBytes(DataType::bfloat16);
  packets.back().second.pop_back();
  --packets.back().first.payloadBytes;
  EXPECT_TRUE(fails(ErrorCode::remote, {"rank 3", "damaged"}, received));

  pays = false;
  EXPECT_EQ(travellingBytes(DataType::float32), values.size());
  EXPECT_TRUE(received() == values);
}

}  // namespace
}  // namespace allfold::test
