#include "topology/host_tree.h"

namespace allfold::detail {
namespace {

// The group size for levels that are added only to respect kMostChildren. They are needed, for
// example, when ranks are placed round-robin over the caches or NUMA nodes, so that no group lies
// within one.
constexpr int kDefaultChildren = 8;

/// The widest aligned groups whose members all have the same `domain`.
int widthWithin(std::span<const CorePlace> members, uint16_t CorePlace::* domain) {
  size_t width = members.size();
  for (size_t member = 1; member < members.size(); ++member) {
    if (members[member].*domain != members[member - 1].*domain) {
      width = std::min(width, member & -member);  // Its greatest divisor that is a power of two.
    }
  }
  return static_cast<int>(width);
}

}  // namespace

HostTree::HostTree(std::span<const CorePlace> members) : size_(static_cast<int>(members.size())) {
  int width = 1;
  for (const int boundary :
       {widthWithin(members, &CorePlace::cache), widthWithin(members, &CorePlace::node), size_}) {
    while (boundary > width * kMostChildren) {
      widths_.push_back(width *= kDefaultChildren);
    }
    if (boundary > width && boundary < size_) {
      widths_.push_back(width = boundary);
    }
  }
}

}  // namespace allfold::detail
