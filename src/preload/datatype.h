// What the preload needs to know about an MPI datatype.
#pragma once

#include <mpi.h>

#include <array>
#include <atomic>
#include <functional>

#include "mpi/datatypes.h"

namespace allfold::preload {

using detail::Family;

struct Datatype {
  /// A `number` has a `type` and a `family`, and a `pair` is for MPI_MAXLOC and MPI_MINLOC.
  /// `number`, `pair` and `other` are MPI's predefined datatypes.
  enum Kind : uint8_t { invalid, derived, number, pair, other };

  MPI_Datatype handle{};
  size_t size = 0;
  MPI_Aint extent = 0;
  Kind kind = invalid;
  bool gapless = false;  // The size equals the extent. Set only for predefined datatypes.
  DataType type{};
  Family family{};
  uint8_t pairIndex = 0;  // See locations.h.

  /// Whether the elements lie in memory as they do when packed. This is slow for a derived
  /// datatype.
  bool isContiguous() const;
};

/// A hash table of MPI's named datatypes, by handle. It is filled once, when MPI is running.
class NamedTypes {
 public:
  static const Datatype* find(MPI_Datatype handle) {
    // Acquire: pairs with fill().
    if (!filled.load(std::memory_order_acquire)) [[unlikely]] {
      return fill() ? find(handle) : nullptr;
    }
    const Datatype& entry = placeOf(handle);
    return entry.kind != Datatype::invalid ? &entry : nullptr;
  }

 private:
  static Datatype& placeOf(MPI_Datatype handle) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    auto index = static_cast<uint8_t>(std::hash<MPI_Datatype>()(handle) * kGoldenRatio >> 56);
    while (table[index].handle != handle && table[index].kind != Datatype::invalid) {
      ++index;
    }
    return table[index];
  }

  static bool fill();

  static inline constinit std::array<Datatype, 256> table{};
  static inline constinit std::atomic<bool> filled{false};
};

Datatype askMpiAbout(MPI_Datatype handle);

inline Datatype describe(MPI_Datatype handle) {
  const Datatype* named = NamedTypes::find(handle);
  return named != nullptr ? *named : askMpiAbout(handle);
}

}  // namespace allfold::preload
