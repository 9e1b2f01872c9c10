// Objects that are too expensive to keep for each communicator, and that a call borrows instead.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

namespace allfold::detail {

/// A thread-safe pool. It grows to as many items as were ever needed at once, and keeps them.
template <typename T>
class Pool {
 public:
  struct Item : T {
    std::atomic<bool> borrowed{false};
  };

  /// Borrows a free item for which `usable` is true, or else creates one. `last` is the item that
  /// this borrower had before, or null. It is tried first, which needs no lock.
  template <typename Usable>
  Item& borrow(Item* last, Usable usable) {
    const auto take = [&](Item& item) {
      if (item.borrowed.exchange(true, std::memory_order_acquire)) {  // Pairs with giveBack().
        return false;
      }
      if (usable(item)) {
        return true;
      }
      giveBack(item);
      return false;
    };
    if (last != nullptr && take(*last)) {
      return *last;
    }
    const std::scoped_lock lock(mutex_);
    for (Item& item : items_) {
      if (take(item)) {
        return item;
      }
    }
    Item& added = items_.emplace_back();
    added.borrowed.store(true, std::memory_order_relaxed);  // The lock publishes it.
    return added;
  }

  static void giveBack(Item& item) noexcept {
    item.borrowed.store(false, std::memory_order_release);  // Publishes the item's contents.
  }

 private:
  std::mutex mutex_;
  std::list<Item> items_;
};

}  // namespace allfold::detail
