// The two ways to a shared buffer: Communicator::allocate(), and the one for adapters.
#include "comm/allocate.h"

#include "comm/state.h"

namespace allfold {

detail::Mapping detail::offerSharedBuffer(size_t bytes) noexcept try {
  return bytes >= kPageBytes ? allocateShared(Context::ofThisProcess()->largestArena(), bytes)
                             : nullptr;
} catch (const std::exception&) {
  return nullptr;
}

// Allocating needs no other rank. They meet only so that all hear if one has failed.
SharedBuffer Communicator::allocate(size_t bytes) {
  drain();
  detail::Engine& engine = state().engine;
  detail::Mapping memory;
  engine.guard([&] {
    const auto error = engine.call({.collective = Kind::allocate, .count = bytes});
    return error || bytes == 0 ? error : engine.runOnEachRank([&] {
      memory = detail::allocateShared(engine.map()->roster->arena, bytes);
      if (memory) {
        std::memset(memory.get(), 0, bytes);
      } else {
        memory = detail::mapPrivate(bytes);
      }
    });
  });
  return {memory, bytes};
}

}  // namespace allfold
