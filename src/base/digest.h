#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace allfold::detail {

/// 64-bit FNV-1a. Ranks compare these digests, so std::hash, which may differ between builds,
/// cannot be used.
inline uint64_t digestOf(std::span<const std::byte> bytes, uint64_t digest = 0xcbf29ce484222325) {
  for (const std::byte byte : bytes) {
    digest = (digest ^ static_cast<uint64_t>(byte)) * 0x100000001b3;
  }
  return digest;
}

inline uint32_t shortDigestOf(std::span<const std::byte> bytes, uint32_t earlier = 0) {
  const uint64_t digest = digestOf(bytes, digestOf(std::as_bytes(std::span(&earlier, 1))));
  return static_cast<uint32_t>(digest ^ digest >> 32);
}

}  // namespace allfold::detail
