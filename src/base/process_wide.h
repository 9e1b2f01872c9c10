#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "base/fork.h"

namespace allfold::detail {

/// Returns the process's single instance of T, which lives for as long as anyone holds it. A forked
/// child gets its own instance.
template <typename T>
std::shared_ptr<T> processWide() {
  struct Holder {
    ForkGeneration generation;
    std::mutex mutex;
    std::weak_ptr<T> instance;
  };
  // A holder is never destroyed: a thread of the parent may have held its mutex at the fork.
  // Sequentially consistent, since it is rarely touched.
  static std::atomic<Holder*> current = nullptr;
  Holder* holder = current.load();
  if (holder == nullptr || !holder->generation.isCurrent()) {
    auto made = std::make_unique<Holder>();
    if (current.compare_exchange_strong(holder, made.get())) {
      holder = made.release();
    }
  }
  const std::scoped_lock lock(holder->mutex);
  std::shared_ptr<T> instance = holder->instance.lock();
  if (!instance) {
    holder->instance = instance = std::make_shared<T>();
  }
  return instance;
}

}  // namespace allfold::detail
