#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace allfold::detail {

/// While this object lives, floating point rounds to nearest, keeps subnormals and never traps.
/// Writing the control register is slow, so that happens only if the caller has set other modes.
class DefaultFloatModes {
 public:
  DefaultFloatModes(const DefaultFloatModes&) = delete;
  DefaultFloatModes& operator=(const DefaultFloatModes&) = delete;

#if defined(__x86_64__) || defined(__aarch64__)
  /// If `wanted` is false, the modes are left as they are.
  explicit DefaultFloatModes(bool wanted = true) : saved_(wanted ? read() : kDefault) {
    if (changed()) {
      write(kDefault);
    }
  }

  ~DefaultFloatModes() {
    if (changed()) {
      write(saved_);
    }
  }

 private:
#ifdef __x86_64__
  static constexpr uint64_t kDefault = 0x1f80;
  static constexpr uint64_t kStatusFlags = 0x3f;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t value) { _mm_setcsr(static_cast<unsigned>(value)); }
#else
  static constexpr uint64_t kDefault = 0;
  static constexpr uint64_t kStatusFlags = 0;
  static uint64_t read() {
    uint64_t value = 0;
    asm volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void write(uint64_t value) { asm volatile("msr fpcr, %0" : : "r"(value) : "memory"); }
#endif

  bool changed() const { return (saved_ & ~kStatusFlags) != kDefault; }

  uint64_t saved_;
#else
  explicit DefaultFloatModes(bool wanted = true) {
    std::fegetenv(&saved_);
    std::fesetenv(wanted ? FE_DFL_ENV : &saved_);
  }
  ~DefaultFloatModes() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace allfold::detail
