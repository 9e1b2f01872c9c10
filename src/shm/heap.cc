#include "shm/heap.h"

#include <allfold/error.h>

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/limits.h"

namespace allfold::detail {
namespace {

// The file is sparse, so the heaps can lie far apart, and beyond all of the arena's rows.
constexpr uint64_t kFirstHeap = uint64_t{1} << 45;
constexpr int kOffsetBits = 40;
constexpr uint64_t kMostHeapBytes = uint64_t{1} << kOffsetBits;

// A peer maps a power of two of a heap, which a handle has in its upper bits.
constexpr int kLeastViewBits = 26;

// Fresh pages cost a fault in every rank that touches them, and FSDP allocates for each call.
constexpr size_t kMostKeptBytes = 256 * kMiB;

uint64_t fileOffsetOf(size_t place) {
  return kFirstHeap + place * kMostHeapBytes;
}

// A heap takes as much address space as the machine has memory, at an offset of terabytes.
bool limitsAllowHeap() {
  return std::ranges::all_of(std::array{RLIMIT_AS, RLIMIT_FSIZE}, [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
  });
}

}  // namespace

Heap::Heap(ArenaFile& file, size_t own)
    : file_(file),
      fileOffset_(fileOffsetOf(own)),
      isAllowed_(limitsAllowHeap()),
      longestViews_(file.places()) {}

// Other processes may keep the file for a long time yet.
Heap::~Heap() {
  if (range_ && generation_.isCurrent()) {
    file_.release(fileOffset_, range_->size());
  }
}

void Heap::reserve() {
  const size_t bytes = roundUp(std::min(memoryLimit(), kMostHeapBytes), kPageBytes);
  auto range = std::make_unique<AddressRange>(bytes);
  blocks_[0] = {bytes, State::empty};
  range_ = std::move(range);
  start_.store(addressOf(range_->start()), std::memory_order_relaxed);
  size_.store(bytes, std::memory_order_release);  // Publishes start_ for find().
}

Heap::Blocks::iterator Heap::bestFit(State state, size_t bytes) {
  auto best = blocks_.end();
  for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
    if (block->second.state == state && block->second.bytes >= bytes &&
        (best == blocks_.end() || block->second.bytes < best->second.bytes)) {
      best = block;
    }
  }
  return best;
}

std::byte* Heap::allocate(size_t bytes) {
  if (!isAllowed_ || !generation_.isCurrent() || bytes > kMostHeapBytes) {
    return nullptr;
  }
  bytes = roundUp(bytes, kPageBytes);
  const std::scoped_lock lock(mutex_);
  if (!range_) {
    reserve();
  }
  auto block = bestFit(State::kept, bytes);
  block = block != blocks_.end() ? block : bestFit(State::empty, bytes);
  if (block == blocks_.end()) {
    return nullptr;
  }
  auto& [offset, found] = *block;
  if (found.bytes > bytes) {
    blocks_[offset + bytes] = {found.bytes - bytes, found.state};
    found.bytes = bytes;
  }
  if (found.state == State::kept) {
    keptBytes_ -= bytes;
  } else {
    try {
      commit(offset, bytes);
    } catch (...) {
      release(block, State::empty);
      merge(block);
      throw;
    }
  }
  found.state = State::shared;
  return range_->start() + offset;
}

void Heap::commit(uint64_t offset, size_t bytes) {
  file_.commitLarge(fileOffset_ + offset, bytes);
  range_->map({offset, bytes}, MAP_SHARED, file_.descriptor(), fileOffset_ + offset);
}

void Heap::release(Blocks::iterator block, State state) noexcept {
  range_->clear({block->first, block->second.bytes});
  file_.release(fileOffset_ + block->first, block->second.bytes);
  block->second.state = state;
}

// Joins a free block with its neighbours that are in the same state.
Heap::Blocks::iterator Heap::merge(Blocks::iterator block) noexcept {
  const State state = block->second.state;
  if (block != blocks_.begin() && std::prev(block)->second.state == state) {
    --block;
  }
  for (auto next = std::next(block); next != blocks_.end() && next->second.state == state;
       next = blocks_.erase(next)) {
    block->second.bytes += next->second.bytes;
  }
  return block;
}

// A forked child must leave the file alone, since the buffer is still its parent's.
void Heap::free(const std::byte* buffer) noexcept {
  if (!generation_.isCurrent()) {
    return;
  }
  const std::scoped_lock lock(mutex_);
  const auto freed = blocks_.find(static_cast<uint64_t>(buffer - range_->start()));
  if (freed->second.state == State::withdrawn) {
    release(freed, State::retired);
    return;
  }
  keptBytes_ += freed->second.bytes;
  freed->second.state = State::kept;
  merge(freed);
  if (keptBytes_ <= kMostKeptBytes) {
    return;
  }
  // All of them go, so that blocks of sizes that nobody wants any more do not fill the allowance.
  keptBytes_ = 0;
  for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
    if (block->second.state == State::kept) {
      release(block, State::empty);
      block = merge(block);
    }
  }
}

Heap::Handle Heap::findBlock(uint64_t offset, size_t bytes) const {
  const std::scoped_lock lock(mutex_);
  const auto& [start, block] = *std::prev(blocks_.upper_bound(offset));
  if (block.state != State::shared || bytes > start + block.bytes - offset) {
    return 0;
  }
  const auto viewBits = std::max<uint64_t>(std::bit_width(offset + bytes), kLeastViewBits);
  return viewBits << kOffsetBits | offset;
}

// Acquire and release: whoever finds a view may use its mapping.
std::byte* Heap::resolve(size_t place, Handle handle) {
  const size_t bytes = size_t{1} << (handle >> kOffsetBits);
  const View* view = longestViews_[place].load(std::memory_order_acquire);
  if (view == nullptr || view->bytes < bytes) [[unlikely]] {
    const std::scoped_lock lock(mutex_);
    view =
        &views_.emplace_back(View{mapFile(file_.descriptor(), bytes, fileOffsetOf(place)), bytes});
    madvise(view->memory.get(), bytes, MADV_DONTDUMP);  // A core dump would fill all its holes.
    longestViews_[place].store(view, std::memory_order_release);
  }
  return view->memory.get() + handle % kMostHeapBytes;
}

void Heap::throwIfWithdrawn(std::span<const std::byte> output) const {
  if (find(output.data(), output.size()) == 0) {
    throw Error(ErrorCode::system,
                "another communicator failed while it was using the same shared buffer");
  }
}

// One call replaces the mapping, so no other thread loses a write.
void Heap::withdraw(std::span<std::byte> output) {
  const std::scoped_lock lock(mutex_);
  const auto offset = static_cast<uint64_t>(output.data() - range_->start());
  auto& [start, block] = *std::prev(blocks_.upper_bound(offset));
  if (block.state == State::shared) {
    range_->map({start, block.bytes}, MAP_PRIVATE | MAP_NORESERVE, file_.descriptor(),
                fileOffset_ + start);
    block.state = State::withdrawn;
  }
  // A private page shows the file until it is written to. So this writes to each page, without
  // changing it.
  constexpr size_t kSmallestPage = 4096;
  for (size_t done = 0; done < output.size();) {
    auto* byte = reinterpret_cast<volatile unsigned char*>(&output[done]);
    *byte = *byte;
    done += kSmallestPage - addressOf(&output[done]) % kSmallestPage;
  }
}

}  // namespace allfold::detail
