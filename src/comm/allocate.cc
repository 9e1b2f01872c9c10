// Communicator::allocate(): on one host, memory that all ranks map.
#include "base/system_call.h"
#include "comm/state.h"
#include "shm/descriptor_socket.h"

namespace allfold {
namespace {

using detail::Engine;
using detail::Mapping;

struct Receiver {
  uint64_t address;
  uint64_t token;  // The first rank's marks the file that it sends.
};

// The sockets last only as long as the call.
Engine::CommonError allocateShared(Engine& engine, size_t bytes, Mapping& memory) {
  const size_t partBytes = roundUp(bytes, detail::kPageBytes);
  const auto parts = static_cast<size_t>(engine.network().size());
  const auto own = static_cast<size_t>(engine.network().rank());
  std::unique_ptr<detail::DescriptorSocket> socket;
  std::vector<Receiver> receivers(parts);
  Engine::CommonError error = engine.together([&] {
    socket = std::make_unique<detail::DescriptorSocket>();
    receivers[own] = {socket->address(), detail::randomNumber()};
  });
  error = error ? error
                : engine.call({detail::Collective::allgather, &receivers[own], receivers.data(),
                               sizeof(Receiver)});
  detail::Descriptor file;
  error = error ? error : engine.together([&] {
    if (own != 0) {
      socket->listenOnlyTo(receivers.front().address);
      return;
    }
    file = detail::createSharedMemory(partBytes * parts);
    for (const Receiver& receiver : std::span(receivers).subspan(1)) {
      socket->send(receiver.address, receivers.front().token, file);
    }
  });
  std::shared_ptr<detail::SharedAllocation> shared;
  error = error ? error : engine.together([&] {
    shared = std::make_shared<detail::SharedAllocation>(
        own == 0 ? std::move(file) : socket->receive(receivers.front().token), partBytes, parts,
        own);
  });
  if (!error) {
    engine.router().onlyHost()->peers.shared().add(shared, partBytes, engine.network().rank());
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
    return engine.router().onlyHost() != nullptr
               ? allocateShared(engine, bytes, memory)
               : engine.together([&] { memory = detail::mapPrivate(bytes); });
  });
  return {memory, bytes};
}

}  // namespace allfold
