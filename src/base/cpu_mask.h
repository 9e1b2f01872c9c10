// A set of CPUs. A cpu_set_t alone has room for 1,024, and the kernel refuses it on a larger
// machine.
#pragma once

#include <sched.h>

#include <array>
#include <cstddef>

namespace allfold::detail {

class CpuMask {
 public:
  CpuMask() = default;
  explicit CpuMask(const cpu_set_t& lowCpus) : sets_{lowCpus} {}

  /// The CPUs that the calling thread may run on. Empty if the kernel does not say.
  static CpuMask ofThisThread() {
    CpuMask mask;
    sched_getaffinity(0, kBytes, mask.sets_.data());
    return mask;
  }

  /// Restricts the calling thread to these CPUs. Returns false if the kernel refuses, as it does
  /// for an empty mask.
  bool bindThisThread() const { return sched_setaffinity(0, kBytes, sets_.data()) == 0; }

  /// The first 1,024 CPUs of the set, and whether the set has any beyond those.
  const cpu_set_t& lowCpus() const { return sets_.front(); }
  bool hasHighCpus() const { return count() > static_cast<size_t>(CPU_COUNT(&lowCpus())); }

  size_t count() const { return static_cast<size_t>(CPU_COUNT_S(kBytes, sets_.data())); }

  bool has(int cpu) const { return CPU_ISSET_S(cpu, kBytes, sets_.data()); }

  bool intersects(CpuMask other) const {
    CPU_AND_S(kBytes, other.sets_.data(), other.sets_.data(), sets_.data());
    return other.count() > 0;
  }

  void add(const CpuMask& other) {
    CPU_OR_S(kBytes, sets_.data(), sets_.data(), other.sets_.data());
  }
  void add(int cpu) { CPU_SET_S(cpu, kBytes, sets_.data()); }
  void remove(int cpu) { CPU_CLR_S(cpu, kBytes, sets_.data()); }

 private:
  static constexpr size_t kSets = 8;  // Linux can be built for up to 8,192 CPUs.
  static constexpr size_t kBytes = kSets * sizeof(cpu_set_t);

  std::array<cpu_set_t, kSets> sets_{};
};

}  // namespace allfold::detail
