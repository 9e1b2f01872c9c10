#pragma once

#include <cstddef>
#include <memory_resource>
#include <new>
#include <utility>

namespace allfold::detail {

/// A free list for the nodes of std::pmr::list. It is several times as fast as
/// std::pmr::unsynchronized_pool_resource, which would take a third of a short message's time.
class NodePool final : public std::pmr::memory_resource {
 public:
  /// The size of every allocation, whatever size is requested.
  static constexpr size_t kNodeBytes = 128;

  NodePool() = default;
  NodePool(const NodePool&) = delete;
  NodePool& operator=(const NodePool&) = delete;

  ~NodePool() override {
    while (free_ != nullptr) {
      ::operator delete(std::exchange(free_, free_->next));
    }
  }

 private:
  struct Free {
    Free* next;
  };

  void* do_allocate(size_t /*bytes*/, size_t /*alignment*/) override {
    return free_ != nullptr ? std::exchange(free_, free_->next) : ::operator new(kNodeBytes);
  }
  void do_deallocate(void* node, size_t /*bytes*/, size_t /*alignment*/) override {
    free_ = new (node) Free{free_};
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  Free* free_ = nullptr;
};

}  // namespace allfold::detail
