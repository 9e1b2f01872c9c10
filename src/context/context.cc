#include "context/context.h"

#include "base/process_wide.h"

namespace allfold::detail {

std::shared_ptr<Context> Context::ofThisProcess() {
  return processWide<Context>();
}

std::shared_ptr<Arena> Context::largestArena() {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Arena> largest;
  for (const std::weak_ptr<Arena>& entry : arenas_) {
    if (auto arena = entry.lock();
        arena && (!largest || arena->file().places() >= largest->file().places())) {
      largest = std::move(arena);
    }
  }
  return largest;
}

std::shared_ptr<Arena> Context::openArena(uint64_t id, Descriptor file, size_t places, size_t own,
                                          bool fastStringStores) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(arenas_, [](const auto& entry) { return entry.expired(); });
  for (const std::weak_ptr<Arena>& entry : arenas_) {
    if (auto arena = entry.lock(); arena && arena->id() == id) {
      arena->file().keep(std::move(file));
      return arena;
    }
  }
  auto arena = std::make_shared<Arena>(id, std::move(file), places, own, fastStringStores);
  arenas_.push_back(arena);
  return arena;
}

}  // namespace allfold::detail
