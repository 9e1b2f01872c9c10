// Communicator::allocate(): on one host, memory that all ranks map.
#include "comm/state.h"

namespace allfold {
namespace {

using detail::Engine;
using detail::Mapping;

Engine::CommonError allocateShared(Engine& engine, detail::MemoryDistributor& distributor,
                                   size_t bytes, Mapping& memory) {
  const size_t partBytes = roundUp(bytes, detail::kPageBytes);
  const auto parts = static_cast<size_t>(engine.network().size());
  const auto own = static_cast<size_t>(engine.network().rank());
  std::shared_ptr<detail::SharedAllocation> shared;
  Engine::CommonError error = engine.together([&] { distributor.offer(partBytes * parts); });
  if (!error) {
    error = engine.together([&] {
      shared =
          std::make_shared<detail::SharedAllocation>(distributor.take(), partBytes, parts, own);
    });
  }
  if (!error) {
    engine.router().peers()->shared().add(shared, partBytes, engine.network().rank());
    memory = {shared, shared->mapping.get() + own * partBytes};
  }
  return error;
}

}  // namespace

SharedBuffer Communicator::allocate(size_t bytes) {
  drain();
  Engine& engine = state().engine;
  Mapping memory;
  engine.guard([&] {
    Engine::CommonError error = engine.call({.collective = Kind::allocate, .count = bytes});
    if (error || bytes == 0) {
      return error;
    }
    auto& distributor = engine.membership().host.distributor;
    return engine.router().peers() != nullptr && distributor
               ? allocateShared(engine, *distributor, bytes, memory)
               : engine.together([&] { memory = detail::mapPrivate(bytes); });
  });
  return {memory, bytes};
}

}  // namespace allfold
