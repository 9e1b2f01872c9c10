// Which of MPI's operations and datatypes the preload takes.
#pragma once

#include <allfold/types.h>

#include <mpi.h>

#include <array>
#include <atomic>

#include "mpi/datatypes.h"

namespace allfold::preload {

using detail::Family;

struct PredefinedOp {
  MPI_Op handle;
  Op op;
  unsigned families;  // A bit for each Family that the standard gives the operation.

  bool takes(Family family) const { return (families >> static_cast<unsigned>(family) & 1) != 0; }
};

/// Null for a user's operation, MPI_MAXLOC and the like.
inline const PredefinedOp* findOperation(MPI_Op op) {
  constexpr auto of = [](auto... families) {
    return ((1U << static_cast<unsigned>(families)) | ...);
  };
  using enum Family;
  static const auto ops = std::to_array<PredefinedOp>({
      {MPI_SUM, Op::sum, of(integer, multiLanguage, floating, complex)},
      {MPI_MAX, Op::max, of(integer, multiLanguage, floating)},
      {MPI_MIN, Op::min, of(integer, multiLanguage, floating)},
      {MPI_PROD, Op::product, of(integer, multiLanguage, floating, complex)},
      {MPI_LAND, Op::logicalAnd, of(integer, logical)},
      {MPI_LOR, Op::logicalOr, of(integer, logical)},
      {MPI_LXOR, Op::logicalXor, of(integer, logical)},
      {MPI_BAND, Op::bitAnd, of(integer, multiLanguage, byte)},
      {MPI_BOR, Op::bitOr, of(integer, multiLanguage, byte)},
      {MPI_BXOR, Op::bitXor, of(integer, multiLanguage, byte)},
  });
  for (const PredefinedOp& entry : ops) {
    if (entry.handle == op) {
      return &entry;
    }
  }
  return nullptr;
}

/// The predefined datatypes that have been passed on, such as long double, since searching and
/// asking MPI take longer than the rest of such a call. Their handles last as long as MPI does.
class ForeignTypes {
 public:
  // Relaxed: a handle stands only for itself.
  static bool has(MPI_Datatype datatype) {
    return slotOf(datatype).load(std::memory_order_relaxed) == datatype;
  }
  static void add(MPI_Datatype datatype) {
    slotOf(datatype).store(datatype, std::memory_order_relaxed);
  }

 private:
  static std::atomic<MPI_Datatype>& slotOf(MPI_Datatype datatype) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    static constinit std::array<std::atomic<MPI_Datatype>, 64> slots{};
    return slots[std::hash<MPI_Datatype>()(datatype) * kGoldenRatio >> 58];
  }
};

inline bool isDerived(MPI_Datatype datatype) {
  if (datatype == MPI_DATATYPE_NULL || datatype == MPI_Datatype{}) {
    return false;
  }
  int combiner = MPI_COMBINER_NAMED;
#if MPI_VERSION >= 4  // The older form fails on a datatype that was made with large counts.
  MPI_Count unused = 0;
  PMPI_Type_get_envelope_c(datatype, &unused, &unused, &unused, &unused, &combiner);
#else
  int unused = 0;
  PMPI_Type_get_envelope(datatype, &unused, &unused, &unused, &combiner);
#endif
  return combiner != MPI_COMBINER_NAMED && combiner != MPI_COMBINER_F90_INTEGER &&
         combiner != MPI_COMBINER_F90_REAL && combiner != MPI_COMBINER_F90_COMPLEX;
}

}  // namespace allfold::preload
