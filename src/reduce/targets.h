// Included first by each file that Highway compiles once per instruction set.
#pragma once

// Only these targets are worth their compile time, and their float16 conversions are exact.
#define HWY_DISABLED_TARGETS (~(HWY_SCALAR | HWY_NEON | HWY_AVX2 | HWY_AVX3))
#define HWY_BROKEN_EMU128 1
#define HWY_COMPILE_ALL_ATTAINABLE

/// Selects the version of `function` that was compiled for `isa`. HWY_DYNAMIC_DISPATCH is not used,
/// because limiting its instruction set would affect every user of Highway in the process.
#define ALLFOLD_FOR_ISA(isa, function)                                                         \
  std::array<decltype(&N_SCALAR::function), 4>{&N_SCALAR::function, HWY_CHOOSE_NEON(function), \
                                               HWY_CHOOSE_AVX2(function),                      \
                                               HWY_CHOOSE_AVX3(function)}                      \
      .at(static_cast<size_t>(isa))
